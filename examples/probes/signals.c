// Records every signal that the sandbox's processes send: who tried to kill what.
//
//     sudo sandtrail run --backend bubblewrap --probe examples/probes/signals.c -- CMD
//     sandtrail events NAME --kind probe

#define SIGCHLD 17

struct sent {
    int signal;
    int result; // 0 delivered, 1 ignored, 2 already pending
    char receiver[16];
};
BPF_PERF_OUTPUT(signals);

TRACEPOINT_PROBE(signal, signal_generate) {
    if (args->sig == SIGCHLD)
        return 0;
    struct sent sent = {};
    sent.signal = args->sig;
    sent.result = args->result;
    bpf_probe_read_kernel_str(sent.receiver, sizeof(sent.receiver), args->comm);
    signals.perf_submit(args, &sent, sizeof(sent));
    return 0;
}
