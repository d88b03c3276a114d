#!/usr/bin/env bash
# handoff.sh OSHRUN LAUNCHER JOB: has oshrun hand jobs to that launcher, and checks where each PE ran
# and what it was given. JOB is the program of job.c.
#
# For srun the two hosts are nodes of the private Slurm. For the others they are the network
# namespaces of cluster.sh, which this script enters in the place of ssh.
# shellcheck disable=SC2016  # Each PE's shell expands its own script.
set -euo pipefail

if [[ $0 == */ssh ]]; then
    while [[ $1 == -* ]]; do shift; done
    host=host$((${1##*.} - 1))
    exec env -i "PATH=$PATH" "HOME=$HOME" "HWLOC_COMPONENTS=$HWLOC_COMPONENTS" "HOST=$host" \
        nsenter "--net=/run/netns/$host" unshare --uts sh -c "hostname $host; ${*:2}"
fi

self=$(realpath "$0") oshrun=$1 launcher=$2 job=$3
if [[ $launcher == srun ]]; then
    a=host0 b=host1
    export SLURM_PARTITION=two
elif (($# == 3)); then
    exec "${self%/*}/../network/cluster.sh" nsenter --net=/run/netns/host0 "$self" "$@" -np 0
else
    a=10.1.0.1 b=10.1.0.2
    export HWLOC_COMPONENTS=-gl,-opencl,-pci,-linuxio HYDRA_IFACE=enp1s0
    export OMPI_MCA_oob_tcp_if_include=10.1.0.0/24 PRTE_MCA_prte_if_include=10.1.0.0/24
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/bin" "$work/a b"
cd "$work"
ln -s "$self" bin/ssh
export PATH=$work/bin:$PATH HYDRA_LAUNCHER_EXEC=$work/bin/ssh SYMHEAP_LAUNCHER=$launcher
cat >where <<'END'
#!/bin/sh
host=${SLURMD_NODENAME:-${HOST:-host0}}
echo "${PMIX_RANK:-$PMI_RANK}@${host#host}$(for word; do eval "printf '<%s>' \"$word\""; done)"
END
chmod +x where

within=()
run() { "${within[@]}" "$oshrun" --allow-run-as-root "$@" </dev/null; }

# expect LINES ARGUMENT...: the job prints these lines, in any order.
expect() {
    local lines
    lines=$(run "${@:2}" | sort | paste -sd ' ')
    # shellcheck disable=SC2053  # It is a pattern.
    [[ $lines == $1 ]] || { echo "oshrun ${*:2}: wanted '$1', got '$lines'" && exit 1; }
}

printf '# two hosts\r\n%s slots=1\r\n\r\n%s:2\r\n' "$b" "$a" >hosts
expect passed -x TEST_PES=3 -x TEST_PES_PER_NODE=2 -H "$a:2,$b" "$job" launcher traffic
expect '0@1 1@0 2@0' --hostfile hosts where
expect '0@0<00> 1@1<00> 2@0<11> 3@1<11>' -np 4 -H "$a:2,$b:2" --map-by node \
    ./where '$OMPI_COMM_WORLD_LOCAL_RANK$MPI_LOCALRANKID'
expect '0@0 1@0 2@1 3@1 4@0' -n 5 -ppn 2 -hosts "$a,$b" ./where
SHMEM_KEPT=kept expect "0@1<it's \$x><1><$work/a b><kept> 1@0<><1><$work><kept>" -genv ALL 1 \
    -H "$b" -x "OWN=it's \$x" -wdir 'a b' ../where '$OWN' '$ALL' '$(pwd -P)' '$SHMEM_KEPT' : \
    -H "$a" ./where '$OWN' '$ALL' '$(pwd -P)' '$SHMEM_KEPT'
expect '*0*0@0<1> *1*1@1<1>' -H "$a,$b" --tag-output --timeout 200 --bind-to hwthread \
    ./where "$([[ $launcher == srun ]] && echo 1 || echo '$(nproc)')"

expect '0@1 <--mca><plm><none><-am><x><--app><><a\\ '"'"'${b}#>' -H "$b" \
    sh -c './where | tr "\n" " "; printf "<%s>" "$@"' sh --mca plm none -am x --app '' 'a\ '"'"'${b}#'
expect '<0> <1>' -H "$a,$b" -x PATH=/none /bin/sh -c 'echo "<$OMPI_COMM_WORLD_RANK>"'

expect '' -H "$a,$b" --output-filename out:nocopy ./where
[[ $(cat out/1/rank.{0,1}/stdout) == $'0@0\n1@1' ]]
command=$(run --dry-run -H "$b" ./where "a  'b;*")
[[ $(sh -c "$command" </dev/null) == "0@1<a  'b;*>" ]]
if run -H "$b" sh -c 'exit 3' &>/dev/null; then exit 1; else (($? == 3)); fi

[[ $launcher == srun ]] || exit 0
unset SYMHEAP_LAUNCHER
within=(salloc --quiet --partition=two --nodes=2 --ntasks-per-node=3)
expect '0@0 1@0 2@0 3@1 4@1 5@1' ./where
expect '0@0 1@1' -np 2 ./where
expect '0@0 1@0 2@1' -np 3 -N 2 ./where
[[ $(run -np 3 true 2>&1) == '' ]]
expect '0@0 1@0 2@1 3@1' --map-by ppr:2:node --bind-to core --report-bindings ./where
expect '0@0 1@1 2@0 3@1' -np 4 --map-by node ./where
expect '0@0 1@1 2@0' -np 3 -ppn 1 ./where
expect '0@0 1@1' --map-by ppr:1:socket:PE=2 ./where
expect '0@1 1@1' -np 2 -H "$b" ./where
SLURM_MPI_TYPE=pmix expect passed -x TEST_PES=6 -x TEST_PES_PER_NODE=3 "$job" launcher traffic
sbatch --quiet --wait --nodes=2 --partition=two --output=batch --wrap="$(printf %q "$oshrun") where"
[[ $(sort batch) == $'0@0\n1@1' ]]
# Slurm puts more of these tasks on the first node.
uneven=(salloc --quiet --partition=two --nodes=2 --ntasks=10)
[[ $("${uneven[@]}" "$oshrun" ./where </dev/null | grep -c @0) == 8 ]]
# Each task of a step runs a job of its own.
within+=(srun --mpi=none --ntasks=2 --ntasks-per-node=1)
expect '0@0 0@1' -np 1 ./where
