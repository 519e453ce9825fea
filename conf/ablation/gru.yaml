# @package _global_
model: { inner: { cell: gru }, outer: { cell: gru } }
