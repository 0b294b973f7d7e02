// Healthy: virtual calls in a fixed order, and branches that nearly always go one way.
#include "patient.h"
#include <vector>

using Samples = std::vector<uint32_t>;
struct Filter {
    uint64_t events = 0;
    virtual void run(Samples &samples) = 0;
    virtual ~Filter() = default;
};
struct Gain : Filter {
    void run(Samples &samples) override {
        for (auto &s : samples) s = (s * 5 + 3) ^ s >> 9;
    }
};
struct Clip : Filter {
    void run(Samples &samples) override {
        for (auto &s : samples)
            if (s > 0xffff0000) s = ++events;
    }
};
struct Dither : Filter {
    void run(Samples &samples) override {
        for (auto &s : samples) s ^= s << 7;
    }
};
struct Meter : Filter {
    void run(Samples &samples) override {
        for (auto s : samples) events += s >> 20;
    }
};

NOINLINE void run_chain(const std::vector<Filter *> &chain, Samples &samples) {
    for (Filter *filter : chain) filter->run(samples);
}

int main() {
    Gain gain;
    Clip clip;
    Dither dither;
    Meter meter;
    std::vector<Filter *> chain{&gain, &clip, &dither, &meter};
    Samples samples(256, 1);
    for (int block = 0; block < 1200000; block++) run_chain(chain, samples);
    return report(meter.events);
}
