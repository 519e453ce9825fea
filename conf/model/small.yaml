defaults: [base]

embedding_size: 64
inner: { hidden_size: 64 }
middle: { hidden_size: 64 }
outer: { hidden_size: 64 }
