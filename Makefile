# make                      stage a relocatable install tree in $(BUILD)/prefix
# make install PREFIX=DIR   copy that tree to DIR (under DESTDIR, if set)
# make dist                 pack that tree as $(BUILD)/symheap-VERSION-linux-ARCH.tar.gz
# make python               lay the Python package out in $(BUILD)/python, for PYTHONPATH
# make wheel                pack the package and the tree as $(BUILD)/wheel/symheap-*.whl
# make demo                 run the stencil, on an NVIDIA GPU if there is one; takes NP=N and
#                           PLATFORM=host|sycl|cuda|hip
# make check CRATE=NAME     after an edit: rustfmt, cycles, and one crate's clippy and unit tests
# make test                 lint, cargo-test, loom, miri and ctest; FULL=1 adds PE counts and long tests
# make ctest                the multi-PE tests; takes IN=FOLDER and ONLY=REGEX
# make simulate             thousands of seeds on the simulated fabric; takes SEED=N and ONLY=NAME
# make planted              prove that the simulator catches faults that are planted in the code
# make soak                 survival tests under load, and kills; takes ROUNDS=N, KILLS=N, SEED=N
# make install-check        build symheap from a git URL, with FetchContent, Cargo and pip
# make slurm|prrte|torchrun the launchers' tests under that one, as root; take ONLY=REGEX
# make torch                the tests that need PyTorch; takes ONLY=REGEX and TORCH_PYTHON=PATH
# make providers            the core suite on every libfabric provider that needs no hardware
# make verbs                the core suite on the verbs provider, over Soft-RoCE in a QEMU guest
# make arm                  build for aarch64, and test in a QEMU guest; takes ONLY=REGEX
# make bench                compare with Open MPI 4 and 5; takes BENCH=OPTIONS
# make gpu-check            build $(BUILD)/gpu-check, to run on a machine with an NVIDIA GPU
#
# PROFILE=quick rebuilds sooner after an edit. `make demo` and `make test` install the system
# packages that they lack, and say which first. The other targets stop, and print the command to run.

BUILD ?= build
CARGO_TARGET_DIR ?= target
PROFILE ?= release
PREFIX ?= /usr/local
NP ?= 2
TIMES ?= 20

# The scripts take these from the environment, so a path needs no quoting here.
export BUILD CARGO_TARGET_DIR PROFILE PREFIX DESTDIR NP PLATFORM IN ONLY FULL CRATE

TARGETS := all install python wheel dist install-check demo check test lint cargo-test loom miri ctest \
    simulate planted soak torch slurm prrte torchrun providers verbs arm bench gpu-check clean
.PHONY: $(TARGETS) locked
.NOTPARALLEL:

# One run must not change files that another is using. So make first starts itself again under
# scripts/lock.sh, which sets HOLDS_LOCK. A make that a recipe starts inherits it, and does not wait.
ifndef HOLDS_LOCK

$(TARGETS): locked
	@:

locked:
	@exec scripts/lock.sh "$(or $(MAKECMDGOALS),all)" $(MAKE) --no-print-directory $(MAKECMDGOALS)

else

# scripts/need.sh installs only with this. It also holds for these targets' prerequisites.
demo test: export MAY_INSTALL_PACKAGES := 1

all:
	@scripts/stage.sh

install: all
	@scripts/install.sh

python: all
	@scripts/python.sh

wheel: all
	@scripts/wheel.sh

dist: all
	@scripts/dist.sh

install-check:
	@unit-tests/install/from_git.sh

demo: all
	@scripts/demo.sh

check:
	@scripts/check.sh

test:
	@scripts/test.sh

lint:
	@scripts/lint.sh

cargo-test:
	@scripts/need.sh cargo cc c++ libfabric libfabric-headers
	cargo test --workspace --locked --no-run
	RUSTDOC="$$PWD/scripts/rustdoc.sh" timeout -v -k 10 600 cargo test --workspace --locked

loom:
	@scripts/loom.sh

miri:
	@scripts/miri.sh

ctest: all
	@scripts/ctest.sh

simulate:
	@scripts/need.sh cargo cc
	SIMULATE_TIMES=$(TIMES) SIMULATE_SEED=$(SEED) \
	    cargo test --profile simulate --locked --lib -p symheap-proxy -p symheap-job -p symheap-runtime -p symheap-cli -- $$ONLY

planted:
	@scripts/planted.sh

soak: all
	@scripts/soak.sh

torch: python wheel
	@scripts/torch.sh

slurm prrte torchrun: all
	@scripts/launcher.sh $@

providers: all
	@EVERY_PROVIDER=1 IN=unit-tests/network ONLY="$${ONLY:-^providers}" scripts/ctest.sh

verbs: all
	@scripts/verbs.sh

arm:
	@scripts/arm.sh

bench: all
	@scripts/need.sh c++ libfabric libfabric-headers python3 openmpi
	python3 perf-tests/compare.py --prefix "$$BUILD/prefix" \
	    --open-mpi /usr "$$(scripts/toolchain.sh openmpi5)" $(BENCH)

gpu-check: all
	@gpu-check/build.sh

clean:
	cargo clean
	cd "$$BUILD" 2>/dev/null || exit 0; rm -rf prefix library python demo tests lint gpu-check gpu-check-work \
	    tests-torch tests-slurm tests-prrte tests-torchrun arm wheel install-check crates.log symheap-*.tar.gz
	rmdir "$$BUILD" 2>/dev/null || true

endif
