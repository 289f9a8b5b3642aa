/* What the runtime's files share with each other, and kernels do not see. */
#pragma once

#include <setjmp.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "ptx.h"

#define MAX_REPORTS 256
/* After this many failed polls, the rest of a diverged warp goes on without the polling lanes. */
#define PATIENCE 16
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* How a launch ends. runtime.py has the same list. */
enum { FINISHED, FAULTED, UNSUPPORTED, OVER_BUDGET, OUT_OF_MEMORY };

/* For two accesses that nothing orders, the smallest group that has both threads. runtime.py has
 * the same list. */
enum { NO_SCOPE, IN_WARP, IN_BLOCK, IN_CLUSTER, IN_GRID };

/* How the value that an instruction loads is used. dataflow.py has the same list. */
enum {
    USED = 1,
    DECIDES = 2,  /* It reaches a branch or a guard. */
    RELAYED = 4,  /* It is stored in shared memory, where it may decide for other threads. */
    RETRYING = 8, /* The instruction is an atomic cas, min or max. */
};

/* A CPU thread, and the clusters that are resident on it, oldest first. */
typedef struct Worker {
    Run *run;
    u32 index, count;
    Cluster **resident, *spare;
    u64 next, end;      /* The clusters that it has claimed and not started. */
    u64 work, finished; /* Not yet added to the totals of the launch. */
    u64 stalled_sweeps, repeats, version, changes;
    u64 states[64], state_count; /* Hashes of its threads' latest states. */
    u64 stuck_at; /* The grid's version at which all its threads were seen to repeat themselves. */
    double stalled_since;
    Warp *faulted; /* The warp whose fault made it leave. */
    jmp_buf exit;
} __attribute__((aligned(64))) Worker;

/* grid.c */
NORETURN void ptx_leave(Worker *worker);
void ptx_charge(At at);
void *ptx_allocate(Worker *worker, u64 bytes);

/* reports.c */
void ptx_report_conflict(At at, const char *kind, u32 other_site, u32 scope, const char *format,
                         ...) PRINTF(5);
NORETURN void ptx_stop(Worker *worker, u32 outcome);

/* cluster.c */
void ptx_create_blocks(Cluster *cluster);
void ptx_start_blocks(Cluster *cluster, bool is_last);
void ptx_forget_ranges(Worker *worker);
void ptx_free_blocks(Cluster *cluster);

/* block.c */
void ptx_run_round(Cluster *cluster);
At ptx_waiting_thread(Cluster *cluster, bool polling);

/* barriers.c */
u32 ptx_arrive_at_barrier(Warp *w, const Point *point, u32 lanes);
void ptx_recount_barriers(Warp *w);

/* order.c */
void ptx_start_order(Cluster *cluster);
void ptx_order_lanes(Warp *w, u32 lanes);
void ptx_order_warps(Block *b, u32 arrived, u32 waiting);
void ptx_free_order(Run *run);

/* shadow.c and conflicts.c */
void ptx_start_shadow(Block *b);
void ptx_settle_shadow(Block *b);
void ptx_free_shadow(Block *b);
void ptx_watch_shared(At at, Block *owner, u32 offset, u32 bytes, int how);
void ptx_watch_global(At at, Region *region, u64 offset, u64 bytes, int how);
bool ptx_watch_first_write(At at, Region *region, u64 offset, u32 bytes);
void ptx_settle_write(Run *run);

/* memory.c */
u8 *ptx_map_zeros(Worker *worker, u64 bytes);

/* The GPU gives a block its shared memory in units of 128 bytes, so an overrun within the last unit
 * is harmless there. */
static inline u32 allocated_shared(u32 bytes) { return (bytes + 127) & ~127u; }
static inline Worker *worker_of(At at) { return at.w->block->cluster->worker; }
static inline const char *verb_of(int how) {
    return !(how & WRITE) ? "reads" : how & READ ? "updates" : "writes";
}
static inline u64 mix(u64 x) { /* splitmix64 */
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ x >> 27) * 0x94d049bb133111ebull;
    return x ^ x >> 31;
}
