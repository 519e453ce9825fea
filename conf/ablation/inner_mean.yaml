# @package _global_
model: { inner: { cell: none, bidirectional: true }, bridge: { pool: mean } } # as wide as the others
