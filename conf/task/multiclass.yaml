name: multiclass
monitor: val/loss
