// A connection's callback owns the connection, so neither is freed. The cure breaks the cycle.
#include "patient.h"
#include <functional>
#include <memory>

struct Connection {
    char inbox[2000] = {};
    std::function<uint64_t()> on_message;
};

NOINLINE std::shared_ptr<Connection> open_connection(uint64_t id) {
    auto connection = std::make_shared<Connection>();
    connection->on_message = [connection, id] { return id + connection->inbox[0]; };
    return connection;
}

NOINLINE uint64_t converse(const Connection &connection) {
    uint64_t sum = 0;
    WORK(sum, connection.on_message(), 20000);
    return sum;
}

int main(int argc, char **argv) {
    uint64_t sum = 0;
    for (uint64_t id = 0; id < 40000; id++) {
        auto connection = open_connection(id);
        sum += converse(*connection);
        if (is_fixed(argc, argv)) connection->on_message = nullptr;
    }
    return report(sum);
}
