name: multiclass
