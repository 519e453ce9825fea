# @package _global_
# The products of a new customer's last invoice, from the earlier ones.
# Data: Online Retail (Chen, Sain and Guo).
defaults:
  - override /task: multilabel

data:
  train: online_retail/online_retail.csv.gz
  levels: [CustomerID, InvoiceNo]
  order_by: InvoiceDate
  inputs: [StockCode, Quantity, UnitPrice, InvoiceDate]
  missing_keys: skip # a quarter of the rows have no customer
  target: StockCode
  target_shift: 1
  folds: 5 # a fifth of the customers test, and a tenth of the others validate

task: { score: last }
