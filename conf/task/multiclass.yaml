name: multiclass
monitor: val/loss
class_weights: null
label_smoothing: 0
recall_at: [1, 5, 10, 20]
