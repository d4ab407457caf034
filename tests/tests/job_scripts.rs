//! Command lines, parameters and files that were written for Open MPI, Hydra or Intel MPI.

use rankwire_tests::{Job, bin, fetch, scratch};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// In hwloc's notation: 16 CPUs, on 8 cores, in 4 NUMA nodes with an L3 cache each, in 2 packages.
const TOPOLOGY: &str = "pack:2 numa:2 l3:1 l2:2 l1d:1 core:1 pu:2";

/// The same machine, as sysfs would show it.
fn made_up_cpus(folder: &Path) -> PathBuf {
    for cpu in 0..16 {
        let first = |size: usize| (cpu / size * size).to_string();
        let mut files = vec![
            ("topology/thread_siblings_list".into(), first(2)),
            ("topology/core_siblings_list".into(), first(8)),
            (format!("node{}/cpulist", cpu / 4), first(4)),
        ];
        for (index, size) in [2, 2, 4].into_iter().enumerate() {
            files.push((format!("cache/index{index}/level"), (index + 1).to_string()));
            files.push((format!("cache/index{index}/shared_cpu_list"), first(size)));
        }
        for (name, text) in files {
            let file = folder.join(format!("cpus/cpu{cpu}/{name}"));
            fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(file, text)).unwrap();
        }
    }
    folder.join("cpus")
}

struct Folder(PathBuf);

impl Folder {
    fn new(name: &str, files: &[(&str, &str)]) -> Self {
        let folder = scratch(name);
        files.iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());
        made_up_cpus(&folder);
        Self(folder)
    }

    fn mpirun(&self, flags: &str) -> Job {
        Job::new(bin("mpirun")).args(flags.split_whitespace()).current_dir(&self.0)
    }

    /// The sorted lines that ranks print when they run `script`.
    #[track_caller]
    fn run(&self, flags: &str, script: &str) -> String {
        sorted(self.mpirun(flags).args(["sh", "-c", script]))
    }

    fn plan(&self, flags: &str) -> Job {
        self.mpirun(&format!("--do-not-launch {flags} true")).env("RANKWIRE_INTERNAL_CPU_FOLDER", self.0.join("cpus"))
    }

    /// Each rank's host and CPUs on the made-up machine, as in `a0-1 b2,4`.
    #[track_caller]
    fn placed(&self, flags: &str) -> String {
        let place = |line: &str| {
            let words: Vec<_> = line.split(' ').collect();
            format!("{}{}", words[3], words.get(8).unwrap_or(&""))
        };
        self.plan(flags).succeeds().lines().map(place).collect::<Vec<_>>().join(" ")
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.join(name)).unwrap()
    }
}

#[track_caller]
fn sorted(job: Job) -> String {
    let output = job.succeeds();
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort_unstable();
    lines.join("|")
}

#[test]
fn hostfiles_keep_each_launcher_s_meaning() {
    let files = [("abab", "a\nb\na\nb\n"), ("full", "a slots=1 max_slots=2\nb slots=0\nc slots=1\n"), ("cd", "c\nd\n")];
    let folder = Folder::new("hostfiles", &files);
    for (flags, expected) in [
        ("-f abab", "a b a b"),
        ("--hostfile abab", "a a b b"),
        ("--hostfile abab --map-by seq -n 3", "a b a"),
        ("--map-by seq:file=abab", "a b a b"),
        ("--hostfile full -n 5", "a c a c c"),
        ("--hostfile abab -n 1 true : --hostfile cd -n 2", "a c d"),
        ("--hostfile abab --host b", "b b"),
        ("--default-hostfile cd --map-by slot:pe=4", "c0-7 c8-15 d0-7 d8-15"),
    ] {
        assert_eq!(folder.placed(flags), expected, "{flags}");
    }
}

#[test]
fn rankfiles_name_hosts_sockets_and_cores() {
    let ranks = "\u{feff}# two hosts\r\nrank 1 = +n1  slot=1:0-1\r\n\r\nRank 0=a slot=7 \r\nrank 2=a slot=0:*\r\nrank 3=b slot=0:1;1:0,3";
    let folder = Folder::new("rankfiles", &[("ranks", ranks), ("bad", "rank 0=a slot=0\nrank 0=b slot=1\n")]);
    for flags in ["-rf ranks", "--map-by rankfile:file=ranks", "--mca orte_rankfile ranks"] {
        assert_eq!(folder.placed(&format!("-H a,b {flags}")), "a14-15 b8-11 a0-7 b2-3,8-9,14-15", "{flags}");
    }
    assert!(folder.plan("-H a,b -rf ranks -n 5").fails().contains("no line for rank 4"));
    assert!(folder.plan("-rf bad").fails().contains("bad, line 2: rank 0 is given a second time"));
}

#[test]
fn program_files_are_read_as_people_write_them() {
    let good = "\u{feff}# ocean\r\n-genv V all\r\n-n 1 \\ \r\n  echo 'deep sea' :\r\n\r\n: -n 1 printenv V # air\r\n";
    let folder =
        Folder::new("program-files", &[("good", good), ("bad", "-n 1 true\n\n-n two true\n"), ("loop", "-app loop")]);
    assert_eq!(sorted(folder.mpirun("-l -configfile good")), "[0] deep sea|[1] all");
    assert!(folder.mpirun("--app bad").fails().contains("bad, line 3: -n: \"two\" is not"));
    assert!(folder.mpirun("--app loop").fails().contains("does one name itself?"));
}

#[test]
fn variables_come_from_parameters_lists_and_tuning_files() {
    let folder = Folder::new("variables", &[("job.conf", "-x V=tuned -x W=tuned\r\nmca_base_env_list = X=3\r\n")]);
    let show = |flags: &str| sorted(folder.mpirun(flags).args(["sh", "-c", "echo $V.$W.$X"]).env("W", "ours"));
    for (flags, expected) in [
        ("--mca mca_base_env_list V=on;X=2", "on.ours.2"),
        ("--mca mca_base_env_list V=a;b+X=2 --mca mca_base_env_list_delimiter +", "a;b.ours.2"),
        ("-x V=flag --tune job.conf", "flag.tuned.3"),
        ("-genvnone -genv V 1", "1.."),
        ("-genvnone -genvlist W", ".ours."),
        ("--unset-env W", ".."),
        ("--prepend-env W[,] new --append-env V[:] only", "only.new,ours."),
    ] {
        assert_eq!(show(&format!("-n 1 {flags}")), expected, "{flags}");
    }
    let listed = folder.mpirun("-n 1 printenv V").env("OMPI_MCA_mca_base_env_list", "V=4");
    assert_eq!(listed.succeeds(), "4\n");
    let gpus =
        folder.mpirun("-n 2 -gpus-per-proc 2 printenv CUDA_VISIBLE_DEVICES").env("CUDA_VISIBLE_DEVICES", "4,5,6,7");
    assert_eq!(sorted(gpus), "4,5|6,7");
}

#[test]
fn mps_runs_for_as_long_as_the_job() {
    let control = "#!/bin/sh\necho ${1:-$(cat)} $CUDA_VISIBLE_DEVICES >>log; exit ${STATUS:-0}\n";
    let folder = Folder::new("mps", &[("nvidia-cuda-mps-control", control)]);
    let executable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    fs::set_permissions(folder.0.join("nvidia-cuda-mps-control"), executable).unwrap();
    let job = |line: &str| {
        let path = format!("{}:/usr/bin:/bin", folder.0.display());
        folder.mpirun(line).env("PATH", path).env("CUDA_VISIBLE_DEVICES", "5,3")
    };
    let shown = job("--mps -n 1 printenv CUDA_VISIBLE_DEVICES CUDA_MPS_PIPE_DIRECTORY").succeeds();
    let (gpus, pipes) = shown.trim().split_once('\n').unwrap();
    assert_eq!((gpus, Path::new(pipes).exists()), ("0,1", false));
    job("--mps -n 2 false").fails();
    assert_eq!(folder.read("log"), "-d 5,3\nquit 5,3\n".repeat(2));
    assert!(job("--mps -n 1 true").env("STATUS", "1").fails().contains("cannot start MPS"));
}

#[test]
fn output_goes_to_the_files_that_each_launcher_names() {
    let (folder, script) = (Folder::new("output-files", &[]), "echo out $PMI_RANK; echo err $PMI_RANK >&2");
    assert_eq!(folder.run("-n 2 --output-filename a --merge-stderr-to-stdout", script), "err 0|err 1|out 0|out 1");
    assert!(folder.read("a/1/rank.1/stdout").contains("err 1\n"));
    assert_eq!(folder.run("-n 2 --output tag,dir=b:nojobid:nocopy", script), "");
    assert_eq!(folder.read("b/rank.0/stderr"), "[1,0]<stderr>: err 0\n");
    assert_eq!(folder.run("-launcher fork -hosts x,y -outfile-pattern %h.%r -errfile-pattern errors", script), "");
    assert_eq!((&*folder.read("y.1"), folder.read("errors").lines().count()), ("out 1\n", 2));
    assert!(folder.mpirun("-n 1 -outfile-pattern errors/x true").fails().contains("cannot write errors/x"));
}

#[test]
fn lines_start_with_patterns_and_times() {
    let folder = Folder::new("prefixes", &[]);
    assert_eq!(folder.run("-launcher fork -hosts x,y -prepend-pattern %h:%r%%", "echo a"), "x:0%a|y:1%a");
    let (line, year) =
        (folder.run("-n 1 --timestamp-output --tag-output", "echo a"), Job::new("date").arg("+%Y").succeeds());
    assert!(line.starts_with('[') && line.ends_with(&format!(" {}][1,0]<stdout>: a", year.trim())), "{line}");
}

#[test]
fn a_job_can_outlive_a_failure_and_list_its_statuses() {
    let folder = Folder::new("failures", &[]);
    let script = |how| format!("[ $PMI_RANK = 0 ] && {how}; sleep 1; echo finished");
    assert_eq!(folder.run("-n 2 --mca orte_abort_on_non_zero_status 0", &script("exit 3")), "finished");
    let job = folder.mpirun("-launcher fork -hosts x:2 -disable-auto-cleanup -print-all-exitcodes");
    let outcome = job.args(["sh", "-c", &script("kill -ABRT $$")]).run();
    assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(134), "finished\nmpirun: exit codes: [x] 134,0\n"));
}

#[test]
fn ranks_that_openmp_will_bind_get_cpus_of_their_own() {
    let folder = Folder::new("openmp", &[]);
    let cpus = |flags: &str| folder.run(flags, "grep Cpus_allowed_list /proc/self/status | cut -f2");
    let (all, several) = (cpus("-n 1"), Job::new("nproc").succeeds() != "1\n");
    for flags in ["-x OMP_PROC_BIND=true", "-x OMP_PLACES=cores"] {
        let shares = cpus(&format!("-n 2 {flags}"));
        assert_eq!(shares.split_once('|').is_some_and(|(one, other)| one != other), several, "{shares}");
    }
    for flags in ["-x OMP_PROC_BIND=false", "-x OMP_PLACES={0}", "-x OMP_PLACES=cores --bind-to none"] {
        assert_eq!(cpus(&format!("-n 2 {flags}")), format!("{all}|{all}"), "{flags}");
    }
}

#[test]
fn many_hosts_start_through_a_tree() {
    // In place of ssh. It notes which process started each host.
    let agent = "echo $1 $PPID >>started; [ $1 = \"$DOWN\" ] && exit 255; HOST=$1 exec sh -c \"$2\"";
    let folder = Folder::new("tree", &[("agent", agent)]);
    let job = |script| {
        folder.mpirun("-hosts-group h[1-13] -branch-count 3 --stdin 12").args([
            "--launcher-exec",
            "sh agent",
            "sh",
            "-c",
            script,
        ])
    };
    let output = job("echo $HOST $PMI_RANK $(cat); seq 50000 >&2").stdin("input").run();
    assert!(output.status.success() && output.stdout.contains("h13 12 input\n"), "{}", output.stdout);
    assert_eq!((output.stdout.lines().count(), output.stderr.lines().count()), (13, 13 * 50000));
    let mut children = BTreeMap::<String, u32>::new();
    folder
        .read("started")
        .lines()
        .for_each(|line| *children.entry(line.split(' ').nth(1).unwrap().into()).or_default() += 1);
    assert!(children.values().sum::<u32>() == 13 && children.values().all(|&count| count <= 3), "{children:?}");

    assert!(job("[ $HOST = h10 ] && exit 9; sleep 100").fails().contains("rank 9 on h10 exited with code 9"));
    let errors = job("sleep 100").env("DOWN", "h4").fails();
    assert!(errors.contains("cannot start ranks on host h4") && errors.contains("from h1"), "{errors}");
}

#[test]
fn the_version_names_the_launchers_whose_flags_are_taken() {
    let version = Job::new(bin("mpiexec.hydra")).arg("--version").succeeds();
    assert!(version.starts_with("mpiexec (Rankwire) ") && version.contains("Open MPI"), "{version}");
}

/// The digits that follow each `mark`.
fn numbers_after(text: &str, mark: &str) -> Vec<usize> {
    text.split(mark).skip(1).filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()).collect()
}

/// Open MPI's map of a job, in the form of `Folder::placed`. Every line here binds to whole, adjacent cores.
fn open_mpi_s_map(map: &str) -> String {
    let (mut host, mut rank, mut ranks) = ("", 0, BTreeMap::new());
    for line in map.lines() {
        host = line.split_once("Data for node: ").map_or(host, |(_, rest)| rest.split('\t').next().unwrap());
        rank = ["Process rank: ", "App rank: "].iter().find_map(|mark| numbers_after(line, mark).pop()).unwrap_or(rank);
        if let Some((_, bound)) = line.split_once("Bound: ").or(line.split_once("Binding: ")) {
            let cores: Vec<_> = ["core ", "core:L", "-"]
                .iter()
                .flat_map(|mark| numbers_after(&bound.replace("hwt 0-1", ""), mark))
                .collect();
            let cpus = cores
                .iter()
                .min()
                .zip(cores.iter().max())
                .map(|(first, last)| format!("{}-{}", 2 * first, 2 * last + 1));
            ranks.insert(rank, format!("{host}{}", cpus.unwrap_or_default()));
        }
    }
    ranks.into_values().collect::<Vec<_>>().join(" ")
}

#[test]
#[ignore = "needs micromamba"]
fn ranks_are_placed_as_open_mpi_places_them() {
    let folder = Folder::new("beside-open-mpi", &[]);
    let launchers = [
        (fetch::conda("openmpi4", &["openmpi=4.1.6"]).join("bin/mpirun"), "--display-map"),
        (fetch::openmpi().join("bin/mpirun"), "--display map"),
    ];
    // The two differ on some lines, and each lacks some words.
    for (versions, flags) in [
        ("45", "-np 8 --map-by socket --bind-to core --rank-by slot"),
        ("45", "-np 6 --map-by socket --bind-to core --rank-by node"),
        ("45", "-np 6 --map-by slot --rank-by node --bind-to core"),
        ("45", "-np 6 --map-by node --rank-by slot --bind-to core"),
        ("45", "-np 6 --map-by node:PE=2"),
        ("45", "-np 4 --map-by l3cache --bind-to l2cache"),
        ("45", "-np 6 --map-by ppr:2:socket:PE=2"),
        ("5", "-np 3 --map-by core --bind-to core"),
        ("4", "-np 8 --map-by socket --bind-to core --rank-by core"),
        ("4", "-np 8 --map-by socket --bind-to core --rank-by socket:span"),
        ("4", "-np 4 --map-by numa --bind-to core --rank-by socket"),
        ("4", "-np 4 --map-by socket:PE=2"),
        ("4", "-np 4 --map-by core --bind-to socket"),
        ("4", "-np 11 --oversubscribe --bind-to none"),
        ("5", "-np 8 --map-by socket --bind-to core --rank-by fill"),
        ("5", "-np 8 --map-by socket --bind-to core --rank-by span"),
        ("5", "-np 6 --map-by socket:span --bind-to core"),
        ("5", "-np 6 --bind-to core"),
        ("5", "-np 4 --bind-to numa"),
        ("5", "--map-by ppr:1:numa"),
        ("5", "--npersocket 2"),
        ("5", "-np 3 --map-by pe-list=6,2,3:ordered"),
        ("5", "-np 2 --cpu-list 2,3"),
    ] {
        let flags = format!("-H a:4,b:4 {flags}");
        for (launcher, display) in
            ['4', '5'].iter().zip(&launchers).filter(|it| versions.contains(*it.0)).map(|it| it.1)
        {
            let job = Job::new(launcher)
                .args(format!("--allow-run-as-root --do-not-launch {display} {flags} true").split(' '));
            let outcome = job.env("HWLOC_SYNTHETIC", TOPOLOGY).env("HWLOC_THISSYSTEM", "1").run();
            assert_eq!(folder.placed(&flags), open_mpi_s_map(&outcome.stdout), "{outcome}");
        }
    }
}

#[test]
#[ignore = "needs MPICH"]
fn ranks_are_bound_as_hydra_binds_them() {
    let folder = Folder::new("beside-hydra", &[]);
    for flags in [
        "-bind-to core -map-by socket",
        "-bind-to socket",
        "-bind-to core:2",
        "-bind-to core:2 -map-by socket",
        "-bind-to hwthread",
        "-bind-to hwthread -map-by core",
        "-bind-to socket -map-by core",
        "-bind-to core -map-by core:2",
        "-bind-to l3cache",
        "-bind-to numa:2",
        "-bind-to rr",
        "-bind-to user:3,4+5,9",
    ] {
        // Hydra dies of SIGPIPE if the ranks end before it has closed rank 0's input.
        let job = Job::new(fetch::mpich().join("bin/mpiexec"))
            .args(format!("-report-bindings -n 3 {flags} sh -c").split(' '))
            .arg("test $PMI_RANK != 0 || cat");
        let outcome = job.env("HWLOC_SYNTHETIC", TOPOLOGY).run();
        let mut masks: Vec<_> = outcome.stdout.lines().filter_map(|line| line.split_once(" binding: ")).collect();
        masks.sort_unstable();
        let cpus = masks.iter().map(|(_, mask)| match (mask.find('1').unwrap(), mask.rfind('1').unwrap()) {
            (first, last) if first == last => format!("a{first}"),
            (first, last) => format!("a{first}-{last}"),
        });
        assert_eq!(folder.placed(&format!("-H a:3 {flags}")), cpus.collect::<Vec<_>>().join(" "), "{outcome}");
    }
}

#[test]
fn horovod_recognises_the_launcher_and_its_line_runs() {
    let folder = Folder::new("horovod", &[]);
    assert!(folder.mpirun("--version").succeeds().contains("Open MPI"));
    let flags = "--allow-run-as-root --tag-output -np 2 -H localhost:2 -bind-to none -map-by slot -mca pml ob1 \
                 -mca btl ^openib -x PATH";
    let lines = folder.run(flags, "echo $OMPI_COMM_WORLD_RANK");
    assert!(lines.contains("[1,0]<stdout>: 0") && lines.contains("[1,1]<stdout>: 1"), "{lines}");
}
