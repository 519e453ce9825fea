defaults: [multiclass]

name: multilabel
