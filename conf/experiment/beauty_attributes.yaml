# @package _global_
# The same, where each product also has its categories and its brand.
defaults:
  - beauty

data: { join: beauty/items.csv.gz }
model: { head: { attributes: attributes } }
