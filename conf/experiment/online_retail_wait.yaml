# @package _global_
# How long until each customer buys again, up to 28 days. Data: Online Retail (Chen, Sain and Guo).
defaults:
  - online_retail

future: { target: wait }
