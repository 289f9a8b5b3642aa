/* Running a grid on all cores.
 *
 * Clusters start in order. A worker runs one until it ends or polls in vain, and only then starts
 * another beside it, up to as many as the GPU holds. So blocks that wait for each other make
 * progress, and a grid barrier that would hang the GPU is found here as a deadlock. */
#include "grid.h"

#include <fenv.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernel.h"

#define INTERLEAVED_CLUSTERS 8
#define LONG_LAUNCH_WORK (1 << 26)
#define LONG_LAUNCH_WRITES (1 << 18)
/* Limits in thread instructions. A block that scans 2^28 values takes a fifth of the first. */
#define LONGEST_CLUSTER (1ull << 36)
#define LONGEST_WATCHED_CLUSTER (1ull << 33)
#define NO_BUDGET (~0ull)

void ptx_leave(Worker *worker) { longjmp(worker->exit, 1); }

void *ptx_allocate(Worker *worker, u64 bytes) {
    void *memory = aligned_alloc(1024, (bytes + 1024) & ~1023ull);
    if (!memory) ptx_stop(worker, OUT_OF_MEMORY);
    return memory;
}

static void *start_worker(void *worker);

static void start_other_workers(Run *run) {
    Grid *grid = run->schedule;
    while (grid->started < run->workers && LOAD(grid->claimed) < grid->to_run) {
        Worker *worker = &grid->workers[grid->started];
        *worker = (Worker){run, grid->started};
        ADD(grid->active, 1), ADD(grid->started, 1);
        if (!pthread_create(&grid->threads[worker->index], NULL, start_worker, worker)) continue;
        ADD(grid->active, -1);
        STORE(grid->started, run->workers = worker->index);
    }
}

static void publish_work(Worker *worker) {
    Run *run = worker->run;
    u64 work = ADD(run->work, worker->work);
    worker->work = 0;
    ADD(*run->heartbeat, 1);
    if (work > run->budget) ptx_stop(worker, OVER_BUDGET);
    if (LOAD(run->outcome) != FINISHED) ptx_leave(worker);
}

void ptx_charge(At at) {
    Block *b = at.w->block;
    Worker *worker = b->cluster->worker;
    worker->work += b->work;
    b->cluster->work += b->work;
    b->work = 0;
    if (b->cluster->work > (b->run->thorough ? LONGEST_WATCHED_CLUSTER : LONGEST_CLUSTER))
        ptx_unsupported(at, "is still running after its block has executed %llu billion "
                            "instructions. The loop here may never end",
                        b->cluster->work / 1000000000);
    if (worker->work < 1 << 20) return;
    publish_work(worker);
    if (!worker->index && !b->run->thorough && !b->run->schedule->deciding)
        start_other_workers(b->run);
}

void ptx_heartbeat(At at, u64 work) {
    at.w->block->work += work;
    ptx_charge(at);
}

/* Grows with every reading, so that a loop that waits for the clock ends. */
u64 ptx_clock(Block *b) { return ADD(b->run->schedule->clock, 256); }

/* The first, the last, and one from each of the equal stretches between them. */
static u64 sampled_cluster(Run *run, u64 pick) {
    Grid *grid = run->schedule;
    if (grid->to_run == grid->clusters || pick == 0) return pick;
    if (pick == grid->to_run - 1) return grid->clusters - 1;
    u128 inner = grid->clusters - 2;
    u64 from = inner * (pick - 1) / (grid->to_run - 2), to = inner * pick / (grid->to_run - 2);
    return 1 + from + mix(mix(run->seed) + pick) % (to - from);
}

static void decide_on_sample(Worker *worker, bool first_has_ended) {
    Run *run = worker->run;
    Grid *grid = run->schedule;
    publish_work(worker);
    u64 affordable = MAX(run->sample_budget / MAX(run->work, 1), 2);
    if (first_has_ended && affordable < grid->clusters) grid->to_run = affordable;
    else run->tracks_writes = 0;
    STORE(grid->deciding, 0);
}

static bool admit(Worker *worker) {
    Run *run = worker->run;
    Grid *grid = run->schedule;
    if (worker->next == worker->end) {
        /* Clusters that may wait for each other must start strictly in order. */
        u64 share = grid->to_run / (64 * run->workers);
        u64 batch = run->polls || grid->deciding ? 1 : MAX(1, MIN(share, 256));
        if (LOAD(grid->claimed) >= grid->to_run) return false;
        if (run->polls && ADD(grid->resident, 1) > run->resident_clusters)
            return ADD(grid->resident, -1), false;
        u64 first = ADD(grid->claimed, batch) - batch;
        if (first >= grid->to_run) return false;
        worker->next = first, worker->end = MIN(first + batch, grid->to_run);
    }
    Cluster *cluster = worker->spare;
    if (cluster) worker->spare = cluster->next_spare;
    else cluster = memset(ptx_allocate(worker, sizeof(Cluster)), 0, sizeof(Cluster));
    worker->resident[worker->count++] = cluster;
    cluster->worker = worker;
    if (!cluster->blocks) ptx_create_blocks(cluster);
    cluster->number = sampled_cluster(run, worker->next++);
    cluster->rounds = cluster->work = 0;
    ptx_start_blocks(cluster, worker->next == grid->to_run);
    return true;
}

static void retire(Worker *worker, u32 place) {
    Run *run = worker->run;
    Cluster *cluster = worker->resident[place];
    if (run->thorough) ptx_settle_write(run);
    worker->count--;
    memmove(worker->resident + place, worker->resident + place + 1,
            (worker->count - place) * sizeof cluster);
    cluster->next_spare = worker->spare;
    worker->spare = cluster;
    worker->finished++;
    if (run->polls) ADD(run->schedule->resident, -1), ADD(run->schedule->version, 1);
    if (run->schedule->deciding) decide_on_sample(worker, true);
}

static void set_stalled(Worker *worker, bool stalled) {
    if (stalled != (worker->stalled_sweeps > 0))
        ADD(worker->run->schedule->stalled, stalled ? 1 : -1);
    if (!stalled) worker->stalled_since = 0;
    worker->stalled_sweeps = stalled ? worker->stalled_sweeps + 1 : 0;
}

/* Returns false if the cluster waits for another one. */
static bool advance(Cluster *cluster, bool one_round) {
    do {
        ptx_run_round(cluster);
        cluster->rounds++;
        if (!cluster->alive_threads) return true;
        if (cluster->progressed) set_stalled(cluster->worker, false);
        else if (cluster->yielded) return false;
        if (!cluster->moved && !cluster->progressed)
            ptx_fault(ptx_waiting_thread(cluster, false), "deadlock",
                      "waits at a barrier that can never complete: the threads that it waits for "
                      "have exited, or wait elsewhere");
    } while (!one_round);
    return true;
}

/* Give each resident cluster a turn, oldest first. Returns false if all of them wait. */
static bool sweep(Worker *worker) {
    for (u32 place = 0; place < worker->count; place++)
        if (advance(worker->resident[place], false)) return retire(worker, place), true;
    return false;
}

/* Blocks that run side by side on the GPU do so in no order. After the first barrier, later blocks
 * go first here, so that a block reads a flag before the block ahead of it has written it. */
static bool sweep_interleaved(Worker *worker) {
    bool any = false, backwards = worker->run->reversed || worker->resident[0]->rounds;
    for (u32 turn = 0; turn < worker->count; turn++)
        any |= advance(worker->resident[backwards ? worker->count - 1 - turn : turn], true);
    for (u32 place = worker->count; place--;)
        if (!worker->resident[place]->alive_threads) retire(worker, place);
    return any;
}

static void handle_stall(Worker *worker) {
    Run *run = worker->run;
    Grid *grid = run->schedule;
    set_stalled(worker, true);
    /* What it waits for may be in its own cluster, and come within a few more rounds. */
    if (worker->stalled_sweeps <= (grid->deciding ? 4096 : worker->count == 1 ? 2 * PATIENCE : 0))
        return;
    if (grid->deciding) decide_on_sample(worker, false);
    if (LOAD(run->outcome) != FINISHED) ptx_leave(worker);
    bool others_work = LOAD(grid->stalled) < LOAD(grid->active);
    if (!others_work || worker->count < 4) {
        /* Doubling keeps a grid barrier from costing a sweep for each block. */
        u32 wanted = MAX(1, worker->count / 2), admitted = 0;
        while (admitted < wanted && admit(worker)) admitted++;
        if (admitted) return ADD(grid->version, 1), set_stalled(worker, false);
    }
    if (!others_work) ptx_look_for_deadlock(worker);
    else if (worker->stalled_sweeps < 256) sched_yield();
    else usleep(100);
}

/* A long launch of a kernel that only writes its outputs goes on in fast mode, if nothing has been
 * found so far. */
static bool has_shown_no_sharing(const Run *run) {
    if (run->work < LONG_LAUNCH_WORK && run->first_writes < LONG_LAUNCH_WRITES) return false;
    for (u32 i = 0; i < run->region_count; i++)
        if (run->regions[i].has_cells) return false;
    return !run->interleaved && !run->report_count && !run->stays_thorough;
}

static void work(Worker *worker) {
    Run *run = worker->run;
    Grid *grid = run->schedule;
    worker->resident = ptx_allocate(worker, (run->resident_clusters + INTERLEAVED_CLUSTERS) * 8);
    while (LOAD(run->outcome) == FINISHED) {
        if (!worker->count) {
            if (run->thorough && has_shown_no_sharing(run))
                run->thorough = 0, ptx_forget_ranges(worker);
            u32 wanted = run->interleaved && !grid->deciding ? INTERLEAVED_CLUSTERS : 1;
            while (worker->count < wanted && admit(worker)) continue;
            if (!worker->count) break;
        }
        if (run->interleaved ? sweep_interleaved(worker) : sweep(worker))
            set_stalled(worker, false);
        else handle_stall(worker);
    }
    publish_work(worker);
}

/* Where a barrier is missing, the first warp runs ahead, and may fault on an index that the others
 * have yet to write. They get one more turn, so that the race is seen too. */
static void run_warps_beside_fault(Worker *worker) {
    if (!worker->faulted || !worker->faulted->block->cluster->watched) return;
    setjmp(worker->exit); /* Each further fault comes back here. */
    Warp *w = worker->faulted;
    worker->faulted = NULL;
    if (w) {
        w->parked = w->alive;
        ptx_run_round(w->block->cluster);
    }
    ptx_settle_write(worker->run);
}

static void *start_worker(void *argument) {
    Worker *worker = argument;
    if (!setjmp(worker->exit)) work(worker);
    else run_warps_beside_fault(worker);
    set_stalled(worker, false);
    STORE(worker->stuck_at, IDLE);
    ADD(worker->run->schedule->active, -1);
    ADD(worker->run->clusters_run, worker->finished);
    return NULL;
}

static void free_clusters(Worker *worker) {
    for (Cluster *cluster; worker->count || worker->spare; free(cluster)) {
        cluster = worker->count ? worker->resident[--worker->count] : worker->spare;
        if (cluster == worker->spare) worker->spare = cluster->next_spare;
        ptx_free_blocks(cluster);
    }
    free(worker->resident);
}

void ptx_launch(Run *run) {
    Worker workers[MAX_WORKERS];
    Grid grid = {.clusters = 1, .version = 1, .active = 1, .started = 1, .workers = workers};
    for (int axis = 0; axis < 3; axis++) grid.clusters *= run->grid[axis] / run->cluster[axis];
    grid.to_run = grid.clusters;
    grid.deciding = run->tracks_writes = run->sample_budget != NO_BUDGET;
    run->workers = MIN(run->workers, MAX_WORKERS);
    run->schedule = &grid;
    workers[0] = (Worker){run};
    /* A library built with -ffast-math makes the whole process flush subnormals. */
    fenv_t callers;
    fegetenv(&callers), fesetenv(FE_DFL_ENV);
    start_worker(&workers[0]);
    fesetenv(&callers);
    for (u32 index = 1; index < grid.started; index++) pthread_join(grid.threads[index], NULL);
    for (u32 index = 0; index < grid.started; index++) free_clusters(&workers[index]);
    ptx_free_order(run);
}

/* Frees what Python reads after a launch. */
void ptx_free_results(Run *run) {
    for (Region *region = run->regions; region < run->regions + run->region_count; region++) {
        if (region->written_bytes) munmap(region->written_bytes, region->size);
        free(region->before);
    }
    free(run->printed), free(run->reports);
}
