# The keys are arguments of Lightning's Trainer. Every one has its default.
