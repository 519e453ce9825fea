# @package _global_
model: { outer: { cell: transformer }, dropout: 0.1 }
