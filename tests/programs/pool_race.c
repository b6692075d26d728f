// One thread grows a pool, and stalls before it can tell the runner. Meanwhile another takes a block
// from that growth and sends a mark.
#include <assert.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>

int cuInit(), cuDevicePrimaryCtxRetain(), cuCtxSetCurrent(), cuMemAllocAsync();
#define OK(call) assert((call) == 0)

static void *context;
static sem_t grown, marked;
static __thread int must_stall;

// The shim calls this before it waits for anything.
int pthread_setcancelstate(int state, int *before) {
    if (must_stall) {
        must_stall = 0;
        sem_post(&grown);
        sem_wait(&marked);
    }
    return *before = 0;
}

static void *take_from_growth(void *unused) {
    void *block;
    OK(cuCtxSetCurrent(context));
    sem_wait(&grown);
    OK(cuMemAllocAsync(&block, 20L << 20, NULL));
    OK(system("vramgate mark taken"));
    sem_post(&marked);
    return NULL;
}

int main() {
    void *block;
    pthread_t other;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    OK(cuMemAllocAsync(&block, 32L << 20, NULL));
    OK(pthread_create(&other, NULL, take_from_growth, NULL));
    must_stall = 1;
    OK(cuMemAllocAsync(&block, 40L << 20, NULL));
    assert(!must_stall);
    return pthread_join(other, NULL);
}
