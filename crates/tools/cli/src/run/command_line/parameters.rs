//! The parameters and variables of other launchers that stand for flags. All the rest are tuning, and not needed.

use super::values::switch;

fn words(words: &[&str]) -> Result<Vec<String>, String> {
    Ok(words.iter().map(|&word| word.into()).collect())
}

/// The flags that one of Open MPI's parameters stands for. `delimiter` parts the variables of `mca_base_env_list`.
pub fn open_mpi(key: &str, value: &str, delimiter: &str) -> Result<Vec<String>, String> {
    let if_on = |flags: &[&str]| words(if switch(value)? { flags } else { &[] });
    // Open MPI 5 renamed orte to prte, and rsh to ssh.
    match &*key.replacen("prte_", "orte_", 1).replacen("_ssh_", "_rsh_", 1) {
        // It lists alternatives, with colons between.
        "plm_rsh_agent" | "orte_rsh_agent" => words(&["-launcher-exec", value.split(" :").next().unwrap_or(value)]),
        "plm_rsh_args" => words(&["-bootstrap-exec-args", value]),
        "plm_rsh_no_tree_spawn" => if_on(&["-branch-count", "0"]),
        "routed_radix" | "rml_base_radix" => words(&["-branch-count", value]),
        "plm" if ["rsh", "ssh", "slurm"].contains(&value) => words(&["-launcher", value]),
        "plm" | "ras" if value.starts_with('^') && value.contains("slurm") => {
            words(if key == "plm" { &["-launcher", "ssh"] } else { &["-rmk", "user"] })
        }
        "orte_default_hostfile" => words(&["--default-hostfile", value]),
        "orte_default_dash_host" => words(&["--host", value]),
        "mca_base_env_list" => {
            words(&value.split(delimiter).filter(|it| !it.is_empty()).flat_map(|it| ["-x", it]).collect::<Vec<_>>())
        }
        "mca_base_envar_file_prefix" | "mca_base_param_file_prefix" => words(&["--tune", value]),
        "orte_fork_agent" | "orte_exec_agent" => words(&["--exec-agent", value]),
        "orte_abort_on_non_zero_status" | "state_base_error_non_zero_exit" => {
            words(&["--runtime-options", &format!("error-nonzero-status={value}")])
        }
        "orte_enable_recovery" | "state_base_recoverable" => if_on(&["--enable-recovery"]),
        "rmaps" if value == "seq" => words(&["--map-by", "seq"]),
        "rmaps_base_mapping_policy" | "rmaps_default_mapping_policy" => words(&["--map-by", value]),
        "rmaps_base_ranking_policy" | "rmaps_default_ranking_policy" => words(&["--rank-by", value]),
        "hwloc_base_binding_policy" | "hwloc_default_binding_policy" => words(&["--bind-to", value]),
        "hwloc_base_cpu_set" | "hwloc_base_cpu_list" | "hwloc_default_cpu_list" => words(&["--cpu-set", value]),
        "orte_rankfile" | "rmaps_rank_file_path" => words(&["--rankfile", value]),
        "rmaps_ppr_n_pernode" | "rmaps_base_n_pernode" => words(&["--npernode", value]),
        "rmaps_ppr_n_persocket" | "rmaps_base_n_persocket" => words(&["--npersocket", value]),
        "rmaps_base_cpus_per_proc" | "rmaps_base_cpus_per_rank" => words(&["--cpus-per-proc", value]),
        "rmaps_ppr_pernode" | "rmaps_base_pernode" => if_on(&["--pernode"]),
        "rmaps_base_bynode" => if_on(&["--bynode"]),
        "rmaps_base_byslot" => if_on(&["--byslot"]),
        "rmaps_base_oversubscribe" => if_on(&["--oversubscribe"]),
        "rmaps_base_no_oversubscribe" => if_on(&["--nooversubscribe"]),
        "rmaps_base_no_schedule_local" => if_on(&["--nolocal"]),
        "hwloc_base_use_hwthreads_as_cpus" => if_on(&["--use-hwthread-cpus"]),
        "hwloc_base_bind_to_core" | "mpi_paffinity_alone" | "opal_paffinity_alone" => if_on(&["--bind-to-core"]),
        "hwloc_base_bind_to_socket" => if_on(&["--bind-to-socket"]),
        "hwloc_base_report_bindings" | "rmaps_base_display_map" => if_on(&["--report-bindings"]),
        "orte_display_alloc" => if_on(&["--display-allocation"]),
        "orte_hetero_nodes" => if_on(&["--hetero-nodes"]),
        "orte_tag_output" => if_on(&["--tag-output"]),
        "orte_timestamp_output" => if_on(&["--timestamp-output"]),
        "orte_output_filename" => words(&["--output-filename", value]),
        "iof_base_redirect_app_stderr_to_stdout" => if_on(&["--merge-stderr-to-stdout"]),
        "rmaps_rank_file_physical"
        | "rmaps_dist_device"
        | "rmaps_ppr_pattern"
        | "orte_set_default_slots"
        | "orte_xml_output"
        | "orte_xml_file"
        | "orte_xterm"
        | "orte_max_restarts"
        | "mpi_ft_enable"
            if switch(value) != Ok(false) =>
        {
            Err(format!("{key} is not supported"))
        }
        _ => words(&[]),
    }
}

/// The flags that one of Hydra's or Intel MPI's variables stands for.
pub fn variable(name: &str, value: &str) -> Result<Vec<String>, String> {
    match name {
        "MPIEXEC_TIMEOUT" | "I_MPI_JOB_TIMEOUT" | "I_MPI_MPIEXEC_TIMEOUT" => words(&["--timeout", value]),
        "MPIEXEC_UNIVERSE_SIZE" => words(&["-usize", value]),
        "HYDRA_LAUNCH_EXTRA_ARGS" | "HYDRA_LAUNCHER_EXTRA_ARGS" => words(&["-bootstrap-exec-args", value]),
        "HYDRA_BINDING" => words(&["-bind-to", value]),
        "HYDRA_MAPPING" => words(&["-map-by", value]),
        "I_MPI_PERHOST" => words(&["-ppn", value]),
        "I_MPI_PIN" if !switch(value)? => words(&["--bind-to", "none"]),
        "I_MPI_PIN_PROCESSOR_LIST" => match value {
            "all" => words(&["--bind-to", "hwthread"]),
            "allcores" => words(&["--bind-to", "core"]),
            list => {
                let cpus = crate::run::rankfile::number_list(list, ',')?;
                let cpus: Vec<_> = cpus.iter().map(usize::to_string).collect();
                words(&["--bind-to", &format!("user:{}", cpus.join(","))])
            }
        },
        "I_MPI_PIN_DOMAIN" => match value.strip_suffix(":compact").unwrap_or(value) {
            "omp" | "auto" => words(&["--bind-to", "share"]),
            "node" => words(&["--bind-to", "none"]),
            "sock" => words(&["--bind-to", "socket"]),
            "cache" => words(&["--bind-to", "l3cache"]),
            level @ ("cache1" | "cache2" | "cache3") => words(&["--bind-to", &format!("l{}cache", &level[5..])]),
            size if size.parse::<u32>().is_ok() => words(&["--bind-to", &format!("hwthread:{size}")]),
            unit => words(&["--bind-to", unit]),
        },
        _ => words(&[]),
    }
}
