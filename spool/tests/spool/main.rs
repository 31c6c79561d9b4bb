mod gateway;
mod storage;
