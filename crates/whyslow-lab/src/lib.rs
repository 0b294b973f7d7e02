//! Experiments on this machine. Nothing here prints.
