defaults: [multiclass]

name: regression
