// One thread stalls inside the shim while it looks up `work` in libwork.so. Meanwhile another thread,
// or a child that it forks, looks up `work` too and calls it.
//
//   main mprotect|dl_iterate_phdr thread|fork [deepbind]
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void *library;
static sem_t stalled;
static atomic_int other_thread, has_looked_up;
static __thread const char *stall_in = "";

static int is_asleep(int thread) {
    char text[256];
    sprintf(text, "/proc/self/task/%d/stat", thread);
    FILE *file = fopen(text, "r");
    if (!file) return 0;
    int sleeps = fgets(text, sizeof text, file) && strstr(text, ") S ");
    fclose(file);
    return sleeps;
}

// Until the other thread has got through, or is being made to wait.
static void stall(const char *function) {
    if (strcmp(stall_in, function)) return;
    stall_in = "";
    sem_post(&stalled);
    while (!has_looked_up && !(other_thread && is_asleep(other_thread))) usleep(1000);
}

int mprotect(void *page, size_t bytes, int access) {
    int status = syscall(SYS_mprotect, page, bytes, access);
    if (access & PROT_WRITE) stall("mprotect");
    return status;
}

static int stall_in_list(struct dl_phdr_info *module, size_t size, void *unused) {
    stall("dl_iterate_phdr");
    return 1;
}

int dl_iterate_phdr(int (*visit)(struct dl_phdr_info *, size_t, void *), void *data) {
    // `dlsym` would come back here. The version is x86-64's, or else AArch64's.
    int (*real)() = dlvsym(RTLD_NEXT, "dl_iterate_phdr", "GLIBC_2.2.5")
                        ?: dlvsym(RTLD_NEXT, "dl_iterate_phdr", "GLIBC_2.17");
    real(stall_in_list, NULL);
    return real(visit, data);
}

static void *look_up_and_work(void *way) {
    int status = 0, is_forking = !strcmp(way, "fork");
    sem_wait(&stalled);
    other_thread = syscall(SYS_gettid);
    if (is_forking && fork()) {
        assert(wait(&status) > 0 && status == 0);
        return NULL;
    }
    int (*work)(int) = dlsym(library, "work");
    has_looked_up = 1;
    assert(work(0) == 0);
    if (is_forking) _exit(0);
    return NULL;
}

int main(int count, char **arguments) {
    pthread_t other;
    sem_init(&stalled, 0, 0);
    assert(!pthread_create(&other, NULL, look_up_and_work, arguments[2]));
    assert(library = dlopen("./libwork.so", RTLD_NOW | (count > 3 ? RTLD_DEEPBIND : 0)));
    stall_in = arguments[1];
    assert(dlsym(library, "work"));
    assert(!*stall_in);
    return pthread_join(other, NULL);
}
