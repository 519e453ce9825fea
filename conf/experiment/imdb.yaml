# @package _global_
# The sentiment of a film review. Data: IMDB (Maas and others 2011).
data:
  train: [aclImdb/train/neg, aclImdb/train/pos] # the original's train/unsup is no class
  test: [aclImdb/test/neg, aclImdb/test/pos]
  inputs: text
  target: folder
  tokenize: [sentences, words]
