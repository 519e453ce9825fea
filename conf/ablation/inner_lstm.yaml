# @package _global_
model: { inner: { cell: lstm } }
