// Layers of a mixture of experts, with kernels that dispatch and combine their own tokens.
//
// Each PE has some tokens and some experts. A gate sends each token to its TOP_K best experts,
// wherever they are, and the token becomes the weighted sum of their answers. How many tokens go
// from a PE to an expert changes with every layer, and is often none. A layer is three kernels:
//
//   Dispatch  A block for each expert packs its tokens and puts them. The signal carries the count.
//   Compute   A block for each local expert and each PE waits for that batch, and puts the answers.
//   Combine   Waits for the answers, and sums them.
//
// No counts are exchanged first, and there is no barrier or quiet. No block waits for another of
// its own kernel, so a grid may be of any size. Each PE checks its result against a serial run.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "../common.hpp"

using Value = symheap::half;

constexpr unsigned HIDDEN = 512;  // Values in a token.
constexpr unsigned MOST_TOKENS = 64;
constexpr unsigned LOCAL_EXPERTS = 4;  // Expert e is on PE e / LOCAL_EXPERTS.
constexpr unsigned TOP_K = 2;
constexpr unsigned LAYERS = 12;

constexpr unsigned COMBINE_BLOCKS = launch::THREADS == 1 ? 2 : MOST_TOKENS;

// Aligned, so that a group copies it 16 bytes at a time.
struct alignas(16) Token {
    Value values[HIDDEN];
};

// Room for the worst case, in which all of a PE's tokens choose one expert.
using Batch = Token[MOST_TOKENS];

// What the gate chose for one token.
struct Choice {
    unsigned expert[TOP_K];
    float weight[TOP_K];
};

// Stands in for an expert's network: one value of its answer.
ANYWHERE inline Value answer(unsigned expert, const Token &token, unsigned i) {
    const float other = float(token.values[(i + expert + 1) % HIDDEN]);
    return Value(other * (float(12 + (expert + i) % 9) / 16) + float(expert + 1) / 64);
}

// A PE's own tokens and what the gate chose for them.
struct Model {
    Batch tokens;
    Choice choices[LAYERS][MOST_TOKENS];
    // Where Dispatch put each token in its experts' batches.
    unsigned rows[MOST_TOKENS][TOP_K];
};

// The kernels' arguments. Every array has an element for each expert of the job.
struct Layer {
    Model *model;
    // At the tokens' PE, by expert.
    Batch *sent, *returned;
    uint64_t *has_returned;  // The number of the layer.
    // At the experts' PE, by the tokens' PE and then the local expert.
    Batch *received, *answers;
    uint64_t *has_arrived;  // The number of the layer, above 32 bits of count.

    unsigned experts, tokens;
    // From 1, so that a signal never needs resetting.
    uint64_t number;

    SYMHEAP_DEVICE const Choice &choice(unsigned token) const {
        return model->choices[number - 1][token];
    }
};

struct Dispatch : Layer {
    SYMHEAP_DEVICE void operator()(const launch::Item &item) const {
        const unsigned expert = item.block;
        unsigned count = 0;
        for (unsigned token = 0; token < tokens; ++token) {
            for (unsigned k = 0; k < TOP_K; ++k) {
                if (choice(token).expert[k] != expert) continue;
                for (unsigned i = item.thread; i < HIDDEN; i += item.threads) {
                    sent[expert][count].values[i] = model->tokens[token].values[i];
                }
                if (item.thread == 0) model->rows[token][k] = count;
                ++count;
            }
        }
        // An empty batch is sent too, or the expert could not tell it from a late one.
        const unsigned slot = symheap::my_pe() * LOCAL_EXPERTS + expert % LOCAL_EXPERTS;
        symheap::put_signal_nbi(received[slot], sent[expert], count, &has_arrived[slot],
                                number << 32 | count, SHMEM_SIGNAL_SET, expert / LOCAL_EXPERTS,
                                item.group());
    }
};

struct Compute : Layer {
    SYMHEAP_DEVICE void operator()(const launch::Item &item) const {
        const unsigned slot = item.block;
        const unsigned expert = symheap::my_pe() * LOCAL_EXPERTS + slot % LOCAL_EXPERTS;
        const auto count = uint32_t(symheap::signal_wait_until(&has_arrived[slot], SHMEM_CMP_GE,
                                                               number << 32, item.group()));
        for (unsigned row = 0; row < count; ++row) {
            for (unsigned i = item.thread; i < HIDDEN; i += item.threads) {
                answers[slot][row].values[i] = answer(expert, received[slot][row], i);
            }
        }
        symheap::put_signal_nbi(returned[expert], answers[slot], count, &has_returned[expert],
                                number, SHMEM_SIGNAL_SET, slot / LOCAL_EXPERTS, item.group());
    }
};

struct Combine : Layer {
    SYMHEAP_DEVICE void operator()(const launch::Item &item) const {
        // Even an expert that got nothing: its signal says that it is done with what we sent, so
        // the next layer may use every buffer and signal again.
        symheap::wait_until_all(has_returned, experts, nullptr, SHMEM_CMP_EQ, number, item.group());
        for (unsigned token = item.block; token < tokens; token += item.blocks) {
            for (unsigned i = item.thread; i < HIDDEN; i += item.threads) {
                float sum = 0;
                for (unsigned k = 0; k < TOP_K; ++k) {
                    const Token &one = returned[choice(token).expert[k]][model->rows[token][k]];
                    sum += choice(token).weight[k] * float(one.values[i]);
                }
                model->tokens[token].values[i] = Value(sum);
            }
        }
    }
};

// Stands in for the gate: the best of random scores, which favour the first experts. In each
// layer, one expert in four is chosen by nobody.
static Choice gate(std::mt19937 &random, unsigned layer, unsigned experts) {
    std::vector<unsigned> scores(experts), best(experts);
    for (unsigned expert = 0; expert < experts; ++expert) {
        if ((expert + layer) % 4 == 0) continue;
        scores[expert] = 1 + random() % (1000 * (2 * experts - expert));
    }
    std::iota(best.begin(), best.end(), 0);
    std::stable_sort(best.begin(), best.end(),
                     [&](auto a, auto b) { return scores[a] > scores[b]; });
    Choice choice;
    for (unsigned k = 0; k < TOP_K; ++k) {
        choice.expert[k] = best[k];
        choice.weight[k] = float(8 + random() % 17) / (16 * TOP_K);
    }
    return choice;
}

static void fill(Model &model, unsigned tokens, unsigned experts) {
    std::mt19937 random(shmem_my_pe());
    for (unsigned token = 0; token < tokens; ++token) {
        for (Value &value : model.tokens[token].values) {
            value = Value(float(random() % 255) / 64 - 2);
        }
        for (unsigned layer = 0; layer < LAYERS; ++layer) {
            model.choices[layer][token] = gate(random, layer, experts);
        }
    }
}

// The factors have few bits, so every product is exact, and a GPU that fuses a multiply and an add
// gets the same result.
static Token run_serially(const Model &model, unsigned token) {
    Token now = model.tokens[token];
    for (const auto &choices : model.choices) {
        const Choice &choice = choices[token];
        const Token before = now;
        for (unsigned i = 0; i < HIDDEN; ++i) {
            float sum = 0;
            for (unsigned k = 0; k < TOP_K; ++k) {
                sum += choice.weight[k] * float(answer(choice.expert[k], before, i));
            }
            now.values[i] = Value(sum);
        }
    }
    return now;
}

// Every PE checks its own tokens, and PE 0 prints the outcome. Returns whether all are right.
static bool report(const Layer &layer, const Model &start, const Cost &cost) {
    static int tokens, wrong;
    tokens = int(layer.tokens);
    for (unsigned token = 0; token < layer.tokens; ++token) {
        Token result;
        shmem_getmem(&result, &layer.model->tokens[token], sizeof result, shmem_my_pe());
        const Token expected = run_serially(start, token);
        wrong += std::memcmp(&result, &expected, sizeof result) != 0;
    }
    shmem_int_sum_reduce(SHMEM_TEAM_WORLD, &tokens, &tokens, 1);
    shmem_int_sum_reduce(SHMEM_TEAM_WORLD, &wrong, &wrong, 1);
    if (shmem_my_pe() != 0) return wrong == 0;

    std::printf("experts: %d tokens of %u halves, top %u of %u experts, %u layers, %d PEs, "
                "kernels on %s\n",
                tokens, HIDDEN, TOP_K, layer.experts, LAYERS, shmem_n_pes(), launch::PLATFORM);
    std::printf("tokens that each expert got in the last layer:");
    for (unsigned expert = 0; expert < layer.experts; ++expert) {
        unsigned count = 0;
        for (unsigned slot = expert % LOCAL_EXPERTS; slot < layer.experts; slot += LOCAL_EXPERTS) {
            count += uint32_t(shmem_uint64_g(&layer.has_arrived[slot], expert / LOCAL_EXPERTS));
        }
        std::printf(" %u", count);
    }
    std::printf("\n");
    cost.print("layer", LAYERS);
    std::printf("tokens that differ from a serial run: %d, %s\n", wrong,
                wrong == 0 ? "verified" : "WRONG");
    return wrong == 0;
}

int main() {
    shmem_init();
    launch::Device device;
    const unsigned experts = shmem_n_pes() * LOCAL_EXPERTS;
    // PEs have different numbers of tokens, and the fourth has none.
    const unsigned tokens = MOST_TOKENS * (3 - shmem_my_pe() % 4) / 3;

    Model *model = allocate_for_kernels<Model>();
    Batch *batches = allocate_for_kernels<Batch>(4 * experts);
    uint64_t *signals = allocate_for_kernels<uint64_t>(2 * experts);
    Layer layer{};
    layer.model = model, layer.experts = experts, layer.tokens = tokens;
    layer.sent = batches, layer.returned = batches + experts;
    layer.received = batches + 2 * experts, layer.answers = batches + 3 * experts;
    layer.has_returned = signals, layer.has_arrived = signals + experts;

    static Model start;
    fill(start, tokens, experts);
    shmem_putmem(model, &start, sizeof start, shmem_my_pe());

    const Cost cost = cost_of([&] {
        for (layer.number = 1; layer.number <= LAYERS; ++layer.number) {
            device.run(experts, launch::THREADS, Dispatch{layer});
            device.run(experts, launch::THREADS, Compute{layer});
            device.run(COMBINE_BLOCKS, launch::THREADS, Combine{layer});
        }
    });

    const bool right = report(layer, start, cost);
    shmem_free(signals);
    shmem_free(batches);
    shmem_free(model);
    shmem_finalize();
    return right ? 0 : 1;
}
