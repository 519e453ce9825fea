# @package _global_
model: { inner: { cell: cnn, num_layers: 2, residual: true } }
