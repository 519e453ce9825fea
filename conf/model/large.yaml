defaults: [base]

embedding_size: 256
inner: { hidden_size: 256 }
middle: { hidden_size: 256 }
outer: { hidden_size: 256, num_layers: 2 }
