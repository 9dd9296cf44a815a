//! The OpenAPI 3.1 description of a set of routes.

use schemars::{SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use super::{Caller, Route, content};
use crate::{forms, problem};

pub(crate) fn describe(routes: &[Route]) -> Value {
    let mut settings = SchemaSettings::draft2020_12();
    (settings.definitions_path, settings.meta_schema) = ("/components/schemas".into(), None);
    let (mut schemas, mut paths) = (settings.into_generator(), json!({}));
    for route in routes {
        paths[&route.path][route.method.as_str().to_lowercase()] = operation(route, &mut schemas);
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Rheo",
            "summary": "A durable, searchable event log with consumer groups",
            "version": env!("CARGO_PKG_VERSION"),
        },
        // Relative to this file, so that it holds under any prefix.
        "servers": [{ "url": "." }],
        "paths": paths,
        "components": {
            "schemas": schemas.take_definitions(true),
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
        },
    })
}

fn operation(route: &Route, schemas: &mut SchemaGenerator) -> Value {
    let in_path = route.path.split('/').filter_map(|it| it.strip_prefix('{')?.strip_suffix('}'));
    let in_path = in_path.map(|name| {
        json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } })
    });
    let in_query = route.parameters.iter().map(|(name, kind, meaning)| {
        json!({ "name": name, "in": "query", "description": meaning, "schema": { "type": kind } })
    });
    let failure =
        Map::from_iter([(problem::MEDIA_TYPE.into(), content::<forms::Problem>(schemas))]);
    let mut operation = json!({
        "operationId": route.name,
        "summary": route.summary,
        "parameters": in_path.chain(in_query).collect::<Vec<_>>(),
        "responses": { "default": { "description": "Refused, or failed", "content": failure } },
    });
    for &(status, meaning) in route.statuses {
        operation["responses"][status] =
            json!({ "description": meaning, "content": (route.gives)(schemas) });
    }
    if let Some(body) = (route.takes)(schemas) {
        operation["requestBody"] = body;
    }
    if let Caller::With(right) = route.caller {
        operation["security"] = json!([{ "token": [right.name()] }]);
    }
    operation
}
