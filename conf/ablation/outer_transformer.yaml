# @package _global_
model: { outer: { cell: transformer } }
