# @package _global_
# From each visit, how long until death or a transplant. Data: PBC2 (Murtaugh et al.).
defaults:
  - override /task: survival

data:
  train: pbc2/visits.csv
  levels: [id]
  order_by: times
  inputs:
    [times, drug, age, sex, ascites, hepatomegaly, spiders, edema, serBilir, serChol, albumin, alkaline, SGOT, platelets, prothrombin, histologic]
  target: tte
  event: label
  folds: 5
