"""Reading, writing and multiplying the tiles of the Triton kernels.

PRECISION is what a product's operands are rounded to: "bf16", "fp16", "tf32", or "exact" float32.

Only Triton's builtins are called. Its library functions, such as `tl.sigmoid`, fail in the
interpreter if Triton was imported before TRITON_INTERPRET was set, and torch imports it.
"""

import triton
import triton.language as tl

_HAS_ASSEMBLY = tl.constexpr(not triton.knobs.runtime.interpret)
# For numbers of 16, 32 and 64 bits. Each takes its operands, and then its mask.
_IF = "{{ .reg .pred p; setp.ne.b32 p, ${}, 0; {}; }}"
_READ = {n: _IF.format(2, f"mov.b{n} $0, 0; @p ld.global.b{n} $0, [$1]") for n in (16, 32, 64)}
_WRITE = {n: _IF.format(3, f"@p st.global.b{n} [$1], $2") for n in (16, 32)}
_READ_16, _READ_32, _READ_64 = map(tl.constexpr, _READ.values())
_WRITE_16, _WRITE_32 = map(tl.constexpr, _WRITE.values())


@triton.jit
def read(pointers, mask, like):
    """`tl.load`, straight into the threads that hold the tile `like`. What is masked is zero.

    Triton's own loads and stores choose their threads, and pass each tile to those of a product
    through shared memory, between two barriers. In a time loop, that takes longer than the step.
    """
    dtype: tl.constexpr = pointers.dtype.element_ty
    if _HAS_ASSEMBLY:
        given = [pointers.to(tl.int64), mask.to(tl.int32), like]
        if dtype.primitive_bitwidth == 16:
            bits = tl.inline_asm_elementwise(_READ_16, "=&h,l,r,r", given, tl.int16, True, 1)
        elif dtype.primitive_bitwidth == 32:
            bits = tl.inline_asm_elementwise(_READ_32, "=&r,l,r,r", given, tl.int32, True, 1)
        else:
            bits = tl.inline_asm_elementwise(_READ_64, "=&l,l,r,r", given, tl.int64, True, 1)
        values = bits.to(dtype, bitcast=True)
    else:
        values = tl.load(tl.broadcast_to(pointers, like.shape), mask, other=0)
    return values


@triton.jit
def write(pointers, values, mask):
    """`tl.store`, straight from the threads that hold `values`."""
    values = values.to(pointers.dtype.element_ty)
    if not _HAS_ASSEMBLY:
        tl.store(pointers, values, mask)
    elif values.dtype.primitive_bitwidth == 16:
        given = [pointers.to(tl.int64), values.to(tl.int16, bitcast=True), mask.to(tl.int32)]
        tl.inline_asm_elementwise(_WRITE_16, "=r,l,h,r", given, tl.int32, False, 1)
    else:
        given = [pointers.to(tl.int64), values.to(tl.int32, bitcast=True), mask.to(tl.int32)]
        tl.inline_asm_elementwise(_WRITE_32, "=r,l,r,r", given, tl.int32, False, 1)


@triton.jit
def tile_at(pointer, offsets, mask):
    """In float32. Zeros if there is no `pointer`."""
    if pointer is None:
        tile = tl.full(offsets.shape, 0.0, tl.float32)
    else:
        tile = tl.load(pointer + offsets, mask, other=0.0).to(tl.float32)
    return tile


@triton.jit
def operand(values, PRECISION: tl.constexpr):
    """`values` as a tensor core takes them."""
    if PRECISION == "bf16":
        values = values.to(tl.bfloat16)
    elif PRECISION == "fp16":
        values = values.to(tl.float16)
    elif PRECISION == "tf32":
        # Tensor cores cut off the last 13 bits, which would shrink every product. This rounds
        # instead, and spares a NaN, whose bits could carry over and leave a zero.
        rounded = (values.to(tl.int32, bitcast=True) + 0x1000) & -0x2000
        values = tl.where(values == values, rounded.to(tl.float32, bitcast=True), values)
    return values


@triton.jit
def product(left, right, total, PRECISION: tl.constexpr):
    """`total + left @ right`, of two operands."""
    # "tf32x3" is as exact as float32. "ieee" has no tensor cores, and overflows shared memory.
    return tl.dot(left, right, total, input_precision="tf32x3" if PRECISION == "exact" else "tf32")


@triton.jit
def tanh(values, PRECISION: tl.constexpr):
    if _HAS_ASSEMBLY and PRECISION != "exact":
        # The card's own is as precise as the operands of the products, and twice as fast.
        values = tl.inline_asm_elementwise(
            "tanh.approx.f32 $0, $1;", "=r,r", [values], tl.float32, True, 1
        )
    else:
        values = 2 / (1 + tl.exp(-2 * values)) - 1
    return values


@triton.jit
def sigmoid(values, PRECISION: tl.constexpr):
    return 0.5 * tanh(0.5 * values, PRECISION) + 0.5
