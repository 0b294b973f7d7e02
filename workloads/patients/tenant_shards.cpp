// Jobs are sharded by tenant, and one tenant has most of them. The cure shards by job.
#include "patient.h"
#include <future>
#include <vector>

struct Job {
    uint64_t id, tenant;
};

NOINLINE uint64_t process_shard(const std::vector<Job> &jobs) {
    uint64_t sum = 0;
    for (const Job &job : jobs) WORK(sum, job.id, 100000);
    return sum;
}

int main(int argc, char **argv) {
    bool fixed = is_fixed(argc, argv);
    std::vector<Job> shards[2];
    for (uint64_t id = 0; id < 10000; id++) {
        Job job{id, noise(id) % 5 ? 42 : id};
        shards[(fixed ? job.id : job.tenant) % 2].push_back(job);
    }
    auto even = std::async(std::launch::async, process_shard, std::cref(shards[0]));
    auto odd = std::async(std::launch::async, process_shard, std::cref(shards[1]));
    return report(even.get() + odd.get());
}
