// A stand-in for NCCL, with the traits that folding has to work around: it reads its host's name
// once, refuses two ranks on one GPU of a host, keeps groups by thread, and waits for all ranks.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int cuMemAlloc_v2();

typedef struct { pthread_mutex_t lock; int arrived, sum; const char *hosts[8]; } World;
typedef struct { World *world; char rest[120]; } Id;
typedef struct { World *world; int ranks, rounds; const void *library; } Comm;
typedef struct { Comm *comm, **out; int *number; } Work;

static const char *host;
static __thread Work group[8];
static __thread int depth, queued;

static void arrive(Comm *comm, int number) {
    World *world = comm->world;
    pthread_mutex_lock(&world->lock);
    world->sum += number, world->arrived++, comm->rounds++;
    pthread_mutex_unlock(&world->lock);
}

static int finish(void) {
    int count = queued;
    if (depth) return 0;
    queued = 0;
    for (Work *work = group; work < group + count; work++) arrive(work->comm, work->number ? *work->number : 0);
    for (Work *work = group; work < group + count; work++) {
        volatile World *world = work->comm->world;
        for (int waited = 0; world->arrived < work->comm->ranks * work->comm->rounds; waited++) {
            if (waited > 60000) return 6;
            usleep(1000);
        }
        void *buffer;
        if (work->number) *work->number = world->sum;
        if (work->out && (*work->out = work->comm, cuMemAlloc_v2(&buffer, 10L << 20))) return 1;
    }
    return 0;
}

int ncclGroupStart(void) { return depth++, 0; }
int ncclGroupEnd(void) { return depth--, finish(); }
int ncclGroupSimulateEnd(void) { return depth--, queued = 0; }
int ncclCommInitAll(void) { return 3; }
int ncclGetUniqueId(Id *id) { return !(id->world = calloc(1, sizeof(World))); }

int ncclCommInitRank(Comm **out, int ranks, Id id, int rank) {
    Comm *comm = malloc(sizeof(Comm));
    *comm = (Comm){id.world, ranks, 0, &host};
    id.world->hosts[rank] = host = host ?: getenv("NCCL_HOSTID");
    for (int other = 0; other < ranks; other++) {
        if (other != rank && id.world->hosts[other] && !strcmp(id.world->hosts[other], host)) return 5;
    }
    group[queued++] = (Work){comm, out};
    return finish();
}

// The new communicator has this rank alone. With a config it does not block, and has no result yet.
int ncclCommSplit(Comm *comm, int color, int key, Comm **out, void *config) {
    Id id;
    if (config) return *out = NULL, 7;
    if (comm->library != &host || ncclGetUniqueId(&id)) return 4;
    return ncclCommInitRank(out, 1, id, 0);
}

int ncclAllReduce(int *from, int *to, size_t count, int type, int operation, Comm *comm) {
    if (comm->library != &host) return 4;
    group[queued++] = (Work){comm, NULL, to};
    return finish();
}

int ncclCommCuDevice(Comm *comm, int *device) { return *device = 0; }
int ncclCommDestroy(Comm *comm) { return comm->library == &host ? free(comm), 0 : 4; }
