"""What to use in place of each of transformers' `TrainingArguments`.

A row has some names and their advice. docs/switching.md shows the same rows.
"""

from __future__ import annotations

from collections.abc import Mapping

from trainer import settings

TABLES: dict[str, dict[str, str]] = {
    "Batches and the optimiser": {
        "per_device_train_batch_size": (
            "Use `--batch-size`, which is the global batch: multiply the per-device size by the "
            "number of devices and by the accumulation steps."
        ),
        "gradient_accumulation_steps": (
            "Multiply `--batch-size` by it. Gradients are accumulated automatically when a rank "
            "has more than `--token-cap` tokens in a step."
        ),
        "per_device_eval_batch_size eval_accumulation_steps": (
            "It is not needed: `--token-cap` also limits the batches of evaluation."
        ),
        "num_train_epochs": "Use `--epochs`.",
        "max_steps": "Use `--max-steps`. To train by epochs, leave it out; -1 is not accepted.",
        "learning_rate": "Use `--learning-rate`.",
        "lr_scheduler_type lr_scheduler_kwargs": (
            "Use `--schedule`, which is linear, cosine or constant, and has no options. All three "
            "start with the warm-up."
        ),
        "warmup_steps warmup_ratio": (
            "Use `--warmup`, which is a fraction of all steps, not a number of steps. Its default "
            "is 0.1, not 0."
        ),
        "optim optim_args optim_target_modules": "Use `--optimizer`, which is adamw or lamb.",
        "weight_decay": "Use `--weight-decay`. Its default is 0.01, not 0.",
        "adam_epsilon": (
            "Use `--adam-epsilon`. Its default is 1e-6, not 1e-8. The update is otherwise "
            "PyTorch's."
        ),
        "adam_beta1 adam_beta2": "It cannot be changed: Adam's betas are 0.9 and 0.999.",
        "max_grad_norm": "Use `--clip-norm`.",
        "average_tokens_across_devices": (
            "It is not needed: the loss is always a mean over the global batch."
        ),
        "label_smoothing_factor neftune_noise_alpha": "The trainer does not have this technique.",
        "seed data_seed": (
            "Use `--seed`, which decides the order of the rows, dropout and the new weights."
        ),
    },
    "Devices, precision and memory": {
        "bf16 bf16_full_eval": "Use `--precision bf16`, which also applies to evaluation.",
        "fp16 fp16_full_eval": "Use `--precision fp16`, which also applies to evaluation.",
        "tf32": "It is not needed: a GPU that has TF32 uses it, unless you pass `--deterministic`.",
        "use_cpu no_cuda": "Use `--device cpu`.",
        "full_determinism": "Use `--deterministic`. Runs on a CPU are reproducible without it.",
        "torch_compile torch_compile_backend torch_compile_mode": (
            "Use `--xla`. Long runs on a GPU are compiled by default."
        ),
        "use_liger_kernel liger_kernel_config": (
            "Use `--xla` on a GPU. On a CPU, the trainer's own fused kernels are the default."
        ),
        "gradient_checkpointing gradient_checkpointing_kwargs activation_checkpointing "
        "activation_checkpointing_kwargs auto_find_batch_size torch_empty_cache_steps": (
            "To use less memory, lower `--token-cap`. The batch size stays the same."
        ),
        "local_rank ddp_backend ddp_find_unused_parameters ddp_bucket_cap_mb "
        "ddp_broadcast_buffers ddp_static_graph accelerator_config": (
            "It is not needed: start one rank for each device, with `horovodrun` or "
            "`trainer submit`."
        ),
        "ddp_timeout": "Use `--stall-timeout`.",
        "fsdp fsdp_config deepspeed parallelism_config": (
            "The trainer is data-parallel only, so each rank holds the whole model."
        ),
    },
    "Evaluation": {
        "do_train": "It is not needed: `trainer train` always trains.",
        "do_eval": (
            "It is not needed: training scores `--dev`, or else a tenth of the training rows that "
            "it holds out. To score a saved model, run `trainer evaluate`."
        ),
        "do_predict": "Run `trainer predict` after training. To score a test set, use `--test`.",
        "eval_strategy evaluation_strategy eval_steps": (
            "Use `--eval-every`, in steps. By default, dev is scored after each epoch. To train "
            "without a dev set, use `--dev-fraction 0`."
        ),
        "eval_delay eval_on_start": (
            "There is no such setting: `--eval-every` alone decides when dev is scored."
        ),
        "load_best_model_at_end": "It is not needed: the run always keeps the best model on dev.",
        "metric_for_best_model": (
            "Use `--best-metric`, without the prefix eval_. Its default is the task's main metric."
        ),
        "greater_is_better": "It is not needed: the direction follows from `--best-metric`.",
        "prediction_loss_only include_for_metrics batch_eval_metrics eval_do_concat_batches "
        "eval_use_gather_object": "It is not needed: each task computes its own metrics.",
    },
    "Saving and resuming": {
        "output_dir": "Use `--output`, which is a local folder or an s3:// path.",
        "overwrite_output_dir": "Use `--overwrite`.",
        "resume_from_checkpoint": (
            "It is not needed: run the same command again, and it resumes the run in `--output`."
        ),
        "ignore_data_skip restore_callback_states_from_checkpoint": (
            "It is not needed: a resumed run goes straight to its next batch, with all its state."
        ),
        "save_strategy save_steps": (
            "Use `--checkpoint-every`, in steps, or `--checkpoint-minutes`. The default is every "
            "five minutes."
        ),
        "save_total_limit": "Use `--keep-checkpoints`, which is at least 2.",
        "save_only_model save_safetensors save_on_each_node": (
            "It is not needed: rank 0 saves the best model in model/, as safetensors, apart from "
            "the checkpoints."
        ),
        "enable_jit_checkpoint": "It is not needed: a run always saves when it gets SIGTERM.",
        "push_to_hub hub_model_id hub_token hub_private_repo hub_strategy hub_always_push "
        "hub_revision": (
            "The trainer does not upload to the hub. Run `trainer export --format huggingface`, "
            "and upload that folder."
        ),
    },
    "Logging": {
        "logging_strategy logging_steps logging_first_step": (
            "Use `--log-every`, in steps. Its default is 10, not 500."
        ),
        "report_to": (
            "Use `--report-to`, once for mlflow and once for wandb. TensorBoard's files are "
            "always written."
        ),
        "logging_dir": "It is not needed: TensorBoard's files go to tensorboard/ in `--output`.",
        "run_name": "A tracker names the run after `--output`. W&B also reads WANDB_NAME.",
        "project": "Set MLFLOW_EXPERIMENT_NAME or WANDB_PROJECT, and use `--report-to`.",
        "trackio_space_id trackio_bucket_id trackio_static_space_id": (
            "Trackio is not supported. `--report-to` takes mlflow and wandb."
        ),
        "log_level log_level_replica log_on_each_node disable_tqdm": (
            "It is not needed: only rank 0 prints, and it draws a progress bar only in a terminal."
        ),
        "logging_nan_inf_filter": (
            "It is not needed: a step whose gradient is not finite is skipped, and counted in "
            "summary.json."
        ),
        "include_num_input_tokens_seen": (
            "There is no such setting. metrics.jsonl has the tokens per second."
        ),
        "debug skip_memory_metrics": (
            "There is no such setting. `--profile` writes a trace of one step."
        ),
    },
    "Data": {
        "train_sampling_strategy group_by_length length_column_name": (
            "It is not needed: batches are random, and no time is spent on their padding."
        ),
        "dataloader_num_workers dataloader_pin_memory dataloader_persistent_workers "
        "dataloader_prefetch_factor dataloader_multiprocessing_context dataloader_in_order": (
            "It is not needed: texts are tokenised once, and a thread prepares the next batch."
        ),
        "dataloader_drop_last": "There is no such setting: an epoch's last batch may be smaller.",
        "label_names": (
            "Use `--label-column`. The trainer's own `--label-names` is something else: a file of "
            "names to show in reports."
        ),
        "remove_unused_columns": "It is not needed: a task reads only the columns that it uses.",
        "use_cache": "It is not needed: an encoder has no key-value cache.",
    },
    "Flags of the example scripts": {
        "model_name_or_path": "Use `--model`.",
        "train_file": "Use `--train`.",
        "validation_file": "Use `--dev`.",
        "test_file": "Use `--test`, if the file has labels. Otherwise run `trainer predict` on it.",
        "max_seq_length": "Use `--max-length`.",
    },
}

ADVICE = {
    name: advice.replace("`", "")
    for table in TABLES.values()
    for names, advice in table.items()
    for name in names.split()
}


def hint(word: str, declared: Mapping[str, settings.Setting]) -> str:
    """For an unknown flag or key of a job file: a sentence with a space before it, or nothing."""
    trains = "learning_rate" in declared
    if trains and (advice := ADVICE.get(word.lstrip("-").replace("-", "_"))):
        return f" That name is from transformers. {advice}"
    known = [item.flag for item in declared.values()]
    if not word.startswith("-"):
        return settings.suggestion(word, (flag[2:] for flag in known if flag != "--config"))
    known += [f"--no-{item.flag[2:]}" for item in declared.values() if item.negatable]
    return settings.suggestion(word, known)
