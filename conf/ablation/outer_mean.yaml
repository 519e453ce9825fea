# @package _global_
model: { outer: { cell: none, bidirectional: true }, head: { pool: mean } } # as wide as the others
