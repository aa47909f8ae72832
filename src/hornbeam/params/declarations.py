"""Every training parameter, declared once."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Params:
    objective: str = "reg:squarederror"
    eval_metric: tuple[str, ...] = ()
    base_score: tuple[float, ...] | None = None
    num_class: int = 0
    multi_strategy: str = "one_output_per_tree"
    seed: int = 0
    nthread: int = 0
    tree_method: str = "hist"
    sparse_absent: str = "zero"
    learning_rate: float = 0.3
    gamma: float = 0.0
    leaf_penalty: float | None = None
    reg_lambda: float = 1.0
    reg_alpha: float = 0.0
    max_depth: int = 6
    max_leaves: int = 0
    min_child_weight: float = 1.0
    min_child_samples: int = 0
    max_delta_step: float = 0.0  # reading the user's parameters gives 0.7 for count:poisson
    max_bin: int = 256
    grow_policy: str = "depthwise"
    subsample: float = 1.0
    sampling_method: str = "uniform"
    colsample_bytree: float = 1.0
    colsample_bylevel: float = 1.0
    colsample_bynode: float = 1.0
    monotone_constraints: tuple[int, ...] = ()  # by position, one a feature, by the time a tree is grown
    interaction_constraints: tuple[tuple[int, ...], ...] = ()  # likewise by position
    max_cat_to_onehot: int = 4
    max_cat_threshold: int = 64
    num_parallel_tree: int = 1
    default_direction: str = "learn"
    process_type: str = "default"
    updater: tuple[str, ...] = ()
    refresh_leaf: bool = True
    rate_drop: float = 0.0
    skip_drop: float = 0.0
    one_drop: bool = False
    sample_type: str = "uniform"
    normalize_type: str = "tree"
    scale_pos_weight: float = 1.0
    huber_slope: float = 1.0
    tweedie_variance_power: float = 1.5
    quantile_alpha: tuple[float, ...] = ()
    expectile_alpha: tuple[float, ...] = ()
    aft_loss_distribution: str = "normal"
    aft_loss_distribution_scale: float = 1.0
    lambdarank_pair_method: str = "topk"
    lambdarank_num_pair_per_sample: int | None = None
    lambdarank_normalization: bool = True
    lambdarank_score_normalization: bool = True
    lambdarank_unbiased: bool = False
    lambdarank_bias_norm: float = 1.0
    ndcg_exp_gain: bool = True
