# @package _global_
# Who buys nothing in the next 28 days. Data: Online Retail (Chen, Sain and Guo).
data:
  train: online_retail/online_retail.csv.gz
  levels: [CustomerID, InvoiceNo]
  order_by: InvoiceDate
  inputs: [StockCode, Quantity, UnitPrice, InvoiceDate]
  missing_keys: skip # a quarter of the rows have no customer

future:
  target: none
  horizon: 28d
  val: ["2011-09-09"]
  test: ["2011-10-07", "2011-11-04"]
