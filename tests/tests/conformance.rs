//! The conformance suite, on every backend.

use rheo_tests::fixtures::{
    Memory, MongoDatabase, MongoStandalone, PostgresSchema, RedisPrefix, SqliteFile,
};

rheo_tests::conformance! {
    memory: Memory,
    sqlite: SqliteFile,
    postgres: PostgresSchema,
    mongo: MongoDatabase,
    mongo_standalone: MongoStandalone,
    redis: RedisPrefix,
}
