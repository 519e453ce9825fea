# @package _global_
# Which of 24 tasks a dialogue is about. Data: STAR (Mosig, Mehri and Kober 2020).
data:
  train: star/train.jsonl.gz
  val: star/val.jsonl.gz
  test: star/test.jsonl.gz
  id: id
  inputs: utterances
  target: task
