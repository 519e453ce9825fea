# Arguments of Lightning's Trainer.
accelerator: auto
devices: 1
num_nodes: 1
strategy: auto
precision: 32-true

max_epochs: 30 # early stopping usually comes first
min_epochs: null
max_steps: -1
min_steps: null
max_time: null
limit_train_batches: null
limit_val_batches: null
limit_test_batches: null
val_check_interval: null
check_val_every_n_epoch: 1
num_sanity_val_steps: 0
fast_dev_run: false

accumulate_grad_batches: 1
gradient_clip_val: 1.0
gradient_clip_algorithm: norm

logger: [tensorboard]
deterministic: null
benchmark: null
detect_anomaly: false
profiler: null
enable_progress_bar: true
enable_model_summary: false
