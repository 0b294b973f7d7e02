// Spends 100 ms in each of a template, an inlined method, and a function with an awkward symbol.
#include <map>
#include <string>

#include "work.h"

namespace shapes {
template <typename T> struct Box {
    FRAME void measure(const std::map<std::string, T> &) const { burn(100); }
    __attribute__((always_inline)) void fold() const { burn(100); }
};
} // namespace shapes

FRAME void awkward() __asm__("\"odd; n\xff\033[31m\"");
void awkward() { burn(100); }

int main() {
    const shapes::Box<long> box{};
    box.measure({});
    box.fold();
    awkward();
}
