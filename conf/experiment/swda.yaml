# @package _global_
# The dialogue act of each utterance. Data: SwDA (Jurafsky, Shriberg and Biasca 1997), prepared by N. Duran.
data:
  train: swda/train
  val: swda/val
  test: swda/test
  columns: [speaker, text, act]
  inputs: [speaker, text]
  target: act
