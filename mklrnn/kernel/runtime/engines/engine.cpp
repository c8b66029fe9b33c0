// An engine's library. The header of the engine, and that of the number format MKLRNN_FORMAT, come first.
namespace mklrnn {

constexpr EngineIn<MKLRNN_FORMAT> kEngine;

MKLRNN_EXPORT const Engine* mklrnn_engine() { return &kEngine; }

}  // namespace mklrnn
