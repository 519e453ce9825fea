# @package _global_
model: { inner: { cell: transformer }, dropout: 0.1 }
