//! Requests that are no inference calls. They take no slot.

mod fan_out;
mod forecast;
mod model_list;
mod own_routes;
mod pass;
mod preflight;
mod stored_response;
