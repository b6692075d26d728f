// old_kernel CALL COMMAND...: runs a command on a kernel that lacks namespaces, as a container's
// does. If CALL is `seccomp`, it lacks that too, as gVisor and Linux 4 in effect do.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int count, char **words) {
    int lacking = strcmp(words[1], "seccomp") ? SYS_unshare : SYS_seccomp;
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_unshare, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_mount, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, lacking, 1, 0),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        return 125;
    return execvp(words[2], words + 2);
}
