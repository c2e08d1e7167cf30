"""GNMT as its description reads: one sentence at a time, with no padding and no fused operator."""

from mxnet import nd


def _step(weights, prefix, inputs, state):
    gates = nd.dot(weights[prefix + "i2h_weight"], inputs) + weights[prefix + "i2h_bias"]
    gates = gates + nd.dot(weights[prefix + "h2h_weight"], state[0]) + weights[prefix + "h2h_bias"]
    enter, keep, update, show = nd.split(gates, 4, axis=0)
    cell = nd.sigmoid(keep) * state[1] + nd.sigmoid(enter) * nd.tanh(update)
    return nd.sigmoid(show) * nd.tanh(cell), cell


def _unroll(weights, prefix, inputs, units):
    state, outputs = (nd.zeros(units), nd.zeros(units)), []
    for vector in inputs:
        state = _step(weights, prefix, vector, state)
        outputs.append(state[0])
    return outputs, state


def _encode(weights, shape, source):
    below, states = [weights["src_embed.0.weight"][word] for word in source], []
    for layer in range(shape.layers):
        prefix = f"encoder.rnn_cells.{layer}."
        if layer < shape.bidirectional_layers:
            left, _ = _unroll(weights, prefix + "l_cell.", below, shape.units)
            right, state = _unroll(weights, prefix + "r_cell.", below[::-1], shape.units)
            outputs = [nd.concat(*both, dim=0) for both in zip(left, right[::-1])]
        else:
            outputs, state = _unroll(weights, prefix, below, shape.units)
        if shape.residual and layer > shape.bidirectional_layers:
            outputs = [output + skipped for output, skipped in zip(outputs, below)]
        below = outputs
        states.append(state)
    if shape.bidirectional_layers == shape.layers:
        below = [both[: shape.units] + both[shape.units :] for both in below]
    return nd.stack(*below), states


def log_probabilities(weights, shape, source, target):
    """For the word after each of `target`. `weights` are NDArrays under GluonNLP's names."""
    memory, states = _encode(weights, shape, source)
    attention = nd.zeros(shape.units)
    for word in target:
        top = weights["tgt_embed.0.weight"][word]
        for layer in range(shape.layers):
            joined = nd.concat(top, attention, dim=0)
            states[layer] = _step(weights, f"decoder.rnn_cells.{layer}.", joined, states[layer])
            top = states[layer][0] + top if layer and shape.residual else states[layer][0]
            if layer == 0:
                query = nd.dot(weights["decoder.attention_cell._proj_query.weight"], top)
                attention = nd.dot(nd.softmax(nd.dot(memory, query / shape.units**0.5)), memory)
        top = top + attention if shape.residual else top
        yield nd.log_softmax(nd.dot(weights["tgt_proj.weight"], top) + weights["tgt_proj.bias"])
