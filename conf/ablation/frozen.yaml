# @package _global_
data: { embed: "${data.inputs}:sentence-transformers/all-MiniLM-L6-v2" }
model: { pretrained: null, pretrained_size: null, locked_dropout: 0.1 }
