/* The state of a running launch, and what instructions may ask of the runtime.
 * Every kernel includes this file, so it includes no header of the C library. */
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef unsigned __int128 u128;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef __int128 s128;
typedef float f32;
typedef double f64;

#define INLINE static inline __attribute__((always_inline))
#define NORETURN __attribute__((noreturn))
#define PRINTF(format_at) __attribute__((format(printf, format_at, format_at + 1)))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define EACH_LANE(lane, lanes) \
    for (u32 rest_ = (lanes), lane; rest_ && (lane = __builtin_ctz(rest_), 1); rest_ &= rest_ - 1)

#define ALL_LANES 0xffffffffu
#define NO_SITE 0xffffffffu
#define ENDED 0xffffffffu /* The resume point of a thread that has exited. */
#define EXCHANGE_SLOTS 160
#define MAX_CLUSTER_WARPS 512
#define BARRIERS 16
#define STATE_SLOTS 8
#define SHARED_START 1024u /* The GPU keeps the first KiB of a block's shared memory. */
#define SHARED_OFFSET 0xffffffu
/* Generic addresses of shared and local memory. No host address is this high. */
#define SHARED_WINDOW (1ull << 56)
#define LOCAL_WINDOW (2ull << 56)

/* How memory is accessed. ATOMIC also stands for volatile, relaxed and acquire accesses. */
enum { READ = 1, WRITE = 2, ATOMIC = 4, UNTRACKED = 8, RELEASE = 16 };

typedef struct Warp Warp;
typedef struct Block Block;
typedef struct Cluster Cluster;
typedef struct Run Run;

/* A thread at an instruction. `site` counts the kernel's instructions from 0. */
typedef struct {
    Warp *w;
    u32 lane, site;
} At;

/* What is known to have happened, for the race check. All values are epochs (see order.c). */
typedef struct {
    u32 acquired; /* The latest write to a flag or ticket that was observed. */
    u32 waited;   /* Whether such an observation decided what happened next. */
    struct {
        u32 seen, fenced;
    } warps[MAX_CLUSTER_WARPS];
} Clock;

typedef void (*Resolver)(Warp *w, u32 lanes, u32 site, u32 argument);

/* Which threads a suspended thread waits for. */
enum { NOBODY, CONVERGED_LANES, MASKED_LANES, WHOLE_WARP, WARPGROUP, BARRIER };

/* A place in the kernel at which threads are suspended, and later resume. */
typedef struct {
    u32 waits_for, site;
    u32 argument; /* For the resolver. Where threads wait for NOBODY, whether they poll. */
    Resolver resolve;
    /* If it has one: takes all 32 lanes from here to the next point, and returns that. */
    u32 (*stretch)(Warp *w, void *frame);
} Point;

/* What a compiled kernel exports. */
typedef struct {
    void (*run)(Warp *w, u32 lanes, u32 point); /* Each lane, up to its next suspension. */
    const Point *points;
    u32 frame_bytes; /* For each warp: 32 threads' local memory, then their saved registers. */
    u32 local_bytes; /* For each thread. */
    u32 ranges;
} Program;

/* The region that a memory instruction hit last, as a count of aligned items. */
typedef struct {
    u64 start, items, to_host;
    u64 watched_items; /* In place of `items`, if the accesses are watched for races. */
    struct Region *region;
} Range;

struct Warp {
    u32 at[32] __attribute__((aligned(64))); /* Each lane's resume point. */
    u32 mask[32];                            /* Its member mask, while it is at a collective. */
    u32 tid[3][32];
    Block *block;
    u8 *frame;
    u32 index, alive;
    u32 parked;   /* Lanes that wait for other warps. */
    u32 cleared;  /* Lanes whose wait is over, but which have not resumed yet. */
    u32 yielding; /* Lanes whose latest poll has failed. */
    u32 is_fresh; /* Whether it has met no collective since its last barrier. */
    u32 spins;    /* Failed polls since the warp was last converged. */
    u32 at_barrier[BARRIERS];
    struct WarpOrder *order;
    u32 x[EXCHANGE_SLOTS][32] __attribute__((aligned(64))); /* A collective's inputs and results. */
};

typedef struct {
    u32 warps, waiting; /* Bit sets of the warps that have arrived, and of those that wait. */
    u32 arrivals, expected, site;
} Barrier;

struct Block {
    u8 *shared;
    u32 shared_end;
    u32 shared_items[6]; /* Items of 1, 2, ... 32 bytes that need no further check. */
    u32 index[3], rank;
    u32 warp_count, thread_count, live_warps, used_barriers, polls;
    u64 work; /* Thread instructions that are not yet charged to the launch. */
    Run *run;
    Cluster *cluster;
    Warp *warps;
    Range *ranges;
    u8 **copies; /* For each Range, what its loads read if one of them is out of bounds. */
    Barrier barriers[BARRIERS];
    u8 gathered[8]; /* For each warpgroup, its warps that wait at a collective. */
    void (*on_exit)(Block *);
    struct {
        void *data;
        u64 bytes;
        u32 in_use;
    } states[STATE_SLOTS];
    struct SharedShadow *shadow;
    u8 spare[256] __attribute__((aligned(64))); /* What a read out of bounds gets. */
};

struct Cluster {
    Block *blocks;
    u32 size, alive_threads;
    u32 watched; /* Whether races among its own threads are looked for (see cluster.c). */
    u64 number, rounds, work;
    u32 moved;      /* In this round a barrier or a warpgroup's collective has completed. */
    u32 yielded;    /* In this round a thread's poll has failed. */
    u32 progressed; /* In this round a wait within the cluster has ended. */
    u32 changed;    /* Since the last look for a deadlock, a poll saw a new value. */
    struct Worker *worker;
    Cluster *next_spare;
};

typedef struct Region {
    u64 address, size;
    u32 read, written;
    u8 *before;            /* A copy from before the first write, in thorough mode. */
    u8 *written_bytes;     /* One flag for each byte, if only a sample of blocks runs. */
    struct Access *writes; /* Its shadow: the last write to each word, and then a Cell for each. */
    u32 has_cells;
} Region;

/* One finding. In `text`, `{other}` is the line of `other_site`, and `{region N}` a name. */
typedef struct {
    char kind[24], text[400];
    u32 site, other_site, scope, thread[3], block[3];
} Report;

/* Python fills the first part and reads the second: runtime.py has the same fields. */
struct Run {
    const Program *program;
    const u8 *parameters;
    const u64 *symbols; /* The addresses of the module's variables. */
    const u8 *site_flags;
    Region *regions; /* Sorted, and with none inside another. */
    u64 *heartbeat;
    u64 grid_workspace; /* Where cooperative groups keep the barrier of the whole grid. */
    u64 budget, sample_budget, seed, resident_clusters; /* Budgets count thread instructions. */
    u32 grid[3], block[3], cluster[3];
    u32 parameter_bytes, region_count, shared_bytes, dynamic_shared_bytes, multiprocessors;
    u32 workers, thorough, polls, interleaved, stays_thorough, reversed, shared_fill;
    u32 absent_value; /* What a shuffle gets from a lane that takes no part. */
    u32 shared_start; /* 0 if the kernel uses the reserved KiB, as cooperative groups do. */

    u32 outcome, report_count;
    u64 work, clusters_run, printed_bytes;
    char *printed;
    Report *reports, failure;

    struct Grid *schedule;
    struct Order *order;
    u64 shared_accesses, first_writes; /* The words that were watched. */
    u32 tracks_writes;
};

INLINE u32 thread_of(At at) { return at.w->index * 32 + at.lane; }

/* memory.c: check an access and return its host address. */
u8 *ptx_global(At at, u64 address, u64 bytes, u32 align, int how);
u8 *ptx_shared(At at, u32 address, u32 bytes, u32 align, int how);
u8 *ptx_local(At at, u64 address, u32 bytes, u32 align, int how);
u8 *ptx_generic(At at, u64 address, u32 bytes, u32 align, int how);
Block *ptx_shared_owner(At at, u32 address);

/* shadow.c and order.c. They do nothing in a cluster that is not watched. */
void ptx_mark_pending(At at, u32 address, u32 bytes, int how);
void ptx_clear_pending(At at, u32 address, u32 bytes);
void ptx_release(At at, Clock *clock);
void ptx_acquire(At at, const Clock *clock);
void ptx_fence(At at);

/* block.c: memory that is zeroed at its first use in each block. */
void *ptx_block_state(Block *b, int slot, u64 bytes);
INLINE void ptx_progress(Block *b) { b->cluster->progressed = b->cluster->changed = 1; }

/* reports.c: `kind` is the value of a finding's Kind. */
void ptx_report(At at, const char *kind, u32 other_site, const char *format, ...) PRINTF(4);
NORETURN void ptx_fault(At at, const char *kind, const char *format, ...) PRINTF(3);
NORETURN void ptx_unsupported(At at, const char *format, ...) PRINTF(2);
