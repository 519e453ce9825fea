# @package _global_
# How much each customer spends in the next 28 days. Data: Online Retail (Chen, Sain and Guo),
# with Quantity times UnitPrice as the column Amount: `scripts/fetch_data.py ROOT online_retail_spend` adds it.
data:
  train: online_retail_spend/online_retail.csv.gz
  levels: [CustomerID, InvoiceNo]
  order_by: InvoiceDate
  inputs: [StockCode, Amount, InvoiceDate]
  missing_keys: skip # a quarter of the rows have no customer

future:
  target: sum:Amount
  horizon: 28d
  val: ["2011-09-09"]
  test: ["2011-10-07", "2011-11-04"]

task: { monitor: val/mae } # a few wholesalers make the loss jump from one epoch to the next
