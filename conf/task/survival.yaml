defaults: [multiclass]

name: survival
