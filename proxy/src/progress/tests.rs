//! The policy and its estimates, on made-up situations and times.

use std::time::{Duration, Instant};

use super::*;

const fn us(count: u64) -> Duration {
    Duration::from_micros(count)
}

const NEVER: Duration = Duration::from_secs(3600);

/// A PE of one core whose thread computes, and to which nothing has happened.
const QUIET: Situation = Situation {
    setting: Progress::Auto,
    cores: 1.0,
    busy_cores: 1.0,
    is_preempted: false,
    host: HostThreads::Away,
    kernels: Kernels::None,
    idle: NEVER,
    rings_idle: NEVER,
    is_gpu_busy: false,
    has_triggers: false,
    lacks_events: false,
};
const ATTACHED: Situation = Situation { kernels: Kernels::OnDevice, ..QUIET };

#[test]
fn with_nothing_attached_it_polls_only_after_work_and_beside_the_host() {
    let idle = Situation { cores: 64.0, busy_cores: 0.0, ..QUIET };
    assert_eq!((idle.action(), idle.timer(false)), (Action::Block, None));
    let served = Situation { idle: us(10), ..idle };
    assert_eq!(served.action(), Action::Poll);
    assert_eq!(Situation { cores: 1.0, ..served }.action(), Action::Block);
    assert_eq!(Situation { busy_cores: 63.9, ..served }.action(), Action::Block);
}

#[test]
fn a_provider_with_no_descriptor_is_polled_however_long_the_pe_has_been_idle() {
    let idle = Situation { lacks_events: true, ..QUIET };
    assert_eq!(Situation { cores: 2.0, ..idle }.action(), Action::Poll);
    assert_eq!(idle.action(), Action::Block);
    assert!(idle.timer(true).unwrap() <= us(201) && idle.needs_host_to_poll());
}

#[test]
fn with_kernels_it_polls_for_as_long_as_a_core_is_free() {
    let action =
        |cores, busy_cores, host| Situation { cores, busy_cores, host, ..ATTACHED }.action();
    assert_eq!(action(2.0, 1.0, HostThreads::Away), Action::Poll);
    assert_eq!(action(2.0, 0.0, HostThreads::Sleeping), Action::Poll);
    assert_eq!(action(1.0, 0.05, HostThreads::Away), Action::Poll);
    assert_eq!(action(1.0, 1.0, HostThreads::Away), Action::Block);
    assert_eq!(action(1.0, 0.05, HostThreads::Sleeping), Action::Block);
    assert_eq!(action(8.0, 7.9, HostThreads::Away), Action::Block);
    assert_eq!(action(0.5, 0.0, HostThreads::Away), Action::Block);
    assert_eq!(Situation { cores: 8.0, is_preempted: true, ..ATTACHED }.action(), Action::Block);
}

#[test]
fn on_a_shared_core_it_takes_turns_only_with_a_host_thread_kernel_that_is_using_a_ring() {
    let hot = Situation { kernels: Kernels::OnHost, rings_idle: us(10), idle: us(10), ..QUIET };
    assert_eq!(hot.action(), Action::TakeTurns);
    assert_eq!(Situation { kernels: Kernels::OnDevice, ..hot }.action(), Action::Block);
    assert_eq!(Situation { rings_idle: us(1000), ..hot }.action(), Action::Block);
    assert_eq!(Situation { is_preempted: true, ..hot }.action(), Action::Block);
}

#[test]
fn it_stays_awake_through_a_loop_that_raises_no_event() {
    let served = Situation { idle: us(1), ..QUIET };
    assert_eq!(served.last_poll(), None);
    assert_eq!(Situation { has_triggers: true, ..served }.last_poll(), Some(TURN));
    assert_eq!(Situation { rings_idle: us(1), ..ATTACHED }.last_poll(), Some(TURN));
    assert_eq!(Situation { has_triggers: true, ..QUIET }.last_poll(), Some(Duration::ZERO));
    assert_eq!(ATTACHED.last_poll(), Some(Duration::ZERO));
}

#[test]
fn the_setting_overrides_what_it_observes() {
    let crowded = Situation { cores: 0.25, is_preempted: true, ..QUIET };
    assert_eq!(Situation { setting: Progress::Poll, ..crowded }.action(), Action::Poll);
    let roomy = Situation { cores: 64.0, kernels: Kernels::OnHost, rings_idle: us(1), ..QUIET };
    assert_eq!(Situation { setting: Progress::Sleep, ..roomy }.action(), Action::Block);
}

#[test]
fn a_blocked_proxy_has_a_timer_for_whatever_raises_no_event() {
    let after = |pause, cores| Situation { rings_idle: us(pause), cores, ..ATTACHED }.timer(false);
    let timers = [0, 400, 1000, 50_000, 512_000, 10_000_000].map(|pause| after(pause, 1.0));
    assert_eq!(timers, [20, 50, 100, 100, 1000, 4000].map(|timer| Some(us(timer))));
    assert_eq!(after(50_000, 0.25).map(|timer| (timer.as_nanos() + 500) / 1000), Some(400));
    let on_host = Situation { kernels: Kernels::OnHost, rings_idle: us(0), ..QUIET };
    assert_eq!(on_host.timer(false), Some(us(100)));
    let for_gpu = Situation { is_gpu_busy: true, idle: us(10_000), ..ATTACHED };
    assert_eq!(for_gpu.timer(true), Some(us(100)));
    assert_eq!(QUIET.timer(true), Some(us(4000)));
    assert_eq!(Situation { host: HostThreads::Waiting, ..QUIET }.timer(false), Some(BACKSTOP));
}

#[test]
fn a_waiter_polls_beside_kernels_if_it_has_the_only_core() {
    assert!(ATTACHED.needs_host_to_poll());
    assert!(!QUIET.needs_host_to_poll());
    assert!(!Situation { cores: 2.0, ..ATTACHED }.needs_host_to_poll());
    assert!(!Situation { cores: 0.5, ..ATTACHED }.needs_host_to_poll());
    assert!(!Situation { setting: Progress::Sleep, ..ATTACHED }.needs_host_to_poll());
}

/// A host thread's calls, at made-up times.
struct Program {
    pace: Pace,
    now: Instant,
    leased_until: Instant,
    sample: Sample,
}

impl Program {
    fn new() -> Self {
        let now = Instant::now();
        Self { pace: Pace::default(), now, leased_until: now, sample: Sample::default() }
    }

    /// Makes the calls of some samples. Returns how many had no lease, and how many leases were
    /// taken.
    fn run(&mut self, samples: u32, call: Duration, gap: Duration) -> (u32, u32) {
        let (mut unleased, mut leases) = (0, 0);
        for _ in 0..samples {
            self.now += (call + gap) * CALLS_PER_SAMPLE;
            if self.now > self.leased_until {
                unleased += 1;
                self.pace.note_gap(gap * CALLS_PER_SAMPLE);
            }
            if let Some(lease) = self.pace.lease(self.now, self.sample) {
                (self.leased_until, leases) = (self.now + lease, leases + 1);
            }
        }
        (unleased, leases)
    }
}

#[test]
fn a_tight_loop_soon_has_a_lease_that_it_seldom_renews() {
    let mut program = Program::new();
    let (unleased, leases) = program.run(2500, us(12), us(0));
    assert!(unleased == 2 && leases < 200, "{unleased} {leases}");
    assert!(program.leased_until - program.now <= us(2000));
    assert!(Program::new().run(100, us(400), us(1)).0 <= 5);
}

#[test]
fn a_loop_that_computes_between_calls_has_no_lease_and_loses_one() {
    assert_eq!(Program::new().run(100, us(12), us(50)), (100, 0));
    // The pace changes at every point of a lease.
    for samples in 2500..2550 {
        let mut program = Program::new();
        program.run(samples, us(12), us(0));
        assert!(program.run(100, us(12), us(50)).0 >= 85, "{samples}");
    }
}

#[test]
fn a_tight_loop_that_is_held_up_once_keeps_its_lease() {
    let mut program = Program::new();
    while program.leased_until < program.now + us(1900) {
        program.run(1, us(12), us(0));
    }
    program.now += us(500);
    assert_eq!(program.run(100, us(12), us(0)).0, 0);
}

#[test]
fn a_loop_that_the_proxy_serves_between_calls_has_a_lease_only_if_it_barely_pauses() {
    let sample = Sample { was_served: true, has_awaited_peer: false };
    let leases = |gap| Program { sample, ..Program::new() }.run(100, us(12), gap).1;
    assert_eq!(leases(us(20)), 0);
    assert!(leases(us(2)) > 0);
}

#[test]
fn a_loop_that_waits_for_its_peers_in_calls_has_a_lease_though_some_are_early() {
    let sample = Sample { was_served: true, has_awaited_peer: true };
    let unleased = |gap| Program { sample, ..Program::new() }.run(100, us(12), gap).0;
    assert_eq!(unleased(us(20)), 2);
    assert_eq!(unleased(us(50)), 100);
}

#[test]
fn loops_that_end_just_after_their_lease_soon_get_none() {
    let mut program = Program::new();
    let leases = [(); 4].map(|()| {
        program.now += us(20_000);
        program.run(3, us(12), us(0)).1 != 0
    });
    assert_eq!(leases, [true, false, false, false]);
}

#[test]
fn a_program_that_stalls_under_each_lease_gets_fewer() {
    let mut program = Program::new();
    let (start, mut stalled) = (program.now, Duration::ZERO);
    for _ in 0..5000 {
        if program.run(1, us(20), us(20)).1 != 0 {
            stalled += program.leased_until - program.now;
            program.now = program.leased_until;
        }
    }
    let share = stalled.div_duration_f32(program.now - start);
    assert!(0.0 < share && share < 0.1, "{share}");
}

#[test]
fn only_a_dense_burst_puts_the_proxy_off_for_longer() {
    let last_delay = |operations_a_microsecond: f64, pause| {
        let (mut burst, start) = (Burst::default(), Instant::now());
        let mut age = Duration::ZERO;
        let mut ask = |age: Duration| {
            burst.delay(start + age, (age.as_micros() as f64 * operations_a_microsecond) as u64)
        };
        for _ in 0..20 {
            age += ask(age) + us(10);
        }
        ask(age + pause)
    };
    assert_eq!(last_delay(10.0, us(0)), us(2000));
    assert_eq!(last_delay(0.1, us(0)), SHORTEST_TIMER);
    assert_eq!(last_delay(10.0, us(5000)), SHORTEST_TIMER);
}

#[test]
fn a_lost_time_slice_holds_the_proxy_off_for_longer_each_time() {
    let mut now = Instant::now();
    let mut load = Load::new(now, Duration::ZERO);
    let mut hold_after = |polled| {
        assert!(load.note_yield(now, [polled, us(1)], false));
        assert!(!load.note_yield(now, [us(5), us(3000)], true));
        let hold = (0..).take_while(|ms| load.is_preempted(now + us(1000 * ms))).count();
        now += us(1000 * hold as u64);
        hold
    };
    assert_eq!([us(5); 4].map(&mut hold_after), [2, 4, 8, 16]);
    assert_eq!([us(5); 9].map(&mut hold_after)[8], 1000);
    assert_eq!(hold_after(us(10_000)), 2);
}

#[test]
fn a_core_that_threads_yield_around_is_not_free_unless_they_take_turns() {
    for takes_turns in [false, true] {
        let start = Instant::now();
        let mut load = Load::new(start, Duration::ZERO);
        for turn in 0..100 {
            load.note_yield(start + us(15 * turn), [us(5), us(10)], takes_turns);
        }
        assert_eq!(load.is_preempted(start + us(1500)), !takes_turns);
    }
}

#[test]
fn busy_cores_are_cpu_time_over_a_whole_sample() {
    let start = Instant::now();
    let mut load = Load::new(start, us(500));
    load.sample(start + us(100), || unreachable!("too soon to ask"));
    load.sample(start + us(20_000), || us(50_500));
    assert!((load.busy_cores - 2.5).abs() < 1e-3);
}

#[test]
fn turns_that_bring_no_answer_take_little_of_the_time() {
    let (mut turns, start) = (Turns::default(), Instant::now());
    let (mut now, mut kept) = (start, Duration::ZERO);
    while now - start < us(100_000) {
        if let Some(deadline) = turns.deadline(now) {
            kept += deadline - now;
            now = deadline;
            turns.note_miss(now);
        }
        now += us(3);
    }
    assert!((us(1000)..us(2500)).contains(&kept), "{kept:?}");
}

#[test]
fn a_kernel_that_yields_straight_back_still_shares_the_core() {
    let now = Instant::now();
    let is_alone = |away, takes_turns| {
        Load::new(now, Duration::ZERO).note_yield(
            now,
            [TURN, Duration::from_nanos(away)],
            takes_turns,
        )
    };
    assert_eq!(
        [is_alone(400, true), is_alone(1500, true), is_alone(1500, false)],
        [true, false, true]
    );
}
