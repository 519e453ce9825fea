# @package _global_
model: { outer: { cell: cnn, num_layers: 2, residual: true } }
